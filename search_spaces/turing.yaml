backend: cuda
architectures:
  sm_75:
    warp_size: 32
    limits: {waves: 8, registers: 512, register_granule: 8, blocks: 16, shared_kb: 64, block_shared_kb: 48, shared_opt_in: true, shared_granule: 256}
solvers:
  mmvq:
    trials: 200
    parameters:
      nwarps: [1, 2, 4, 8, 16, 32]
      threads_per_row: [8, 16, 32, 64, 128, 256]
      rows_per_thread: [1, 2, 4]
      slices: [1, 2, 4]
      unroll: [1, 2, 4]
      split_k: [1, 2, 4]
      blocks_per_cu: [0, 1, 2, 3, 4, 6, 8]
      prefetch: [0, 1, 2]
      inline_quantize: [0, 1]
      early_launch: [0]
    in_model:
      look_ahead: [0, 1, 4]
    constraints:
      - threads_per_row <= nwarps * warp_size
      - slices <= calls_per_block
      # A longer loop body only spills, and is slow to compile.
      - rows_per_thread * slices * unroll * matrices * (batch if experts == 0 else 1) <= (16 if batch == 1 or experts else 32)
      # Most threads have work, on every unrolled step.
      - 2 * threads_per_row * slices * unroll * split_k <= 3 * max(calls_per_block * k / block_size, 8)
      # Splitting k across blocks costs a kernel, which pays only if rows alone leave the device idle.
      - split_k == 1 or (rows <= 16 * compute_units and batch == 1 and experts == 0 and not folded)
      # A capped grid is resident all at once, and is still wide enough to cover the memory's latency.
      - blocks_per_cu == 0 or 8 <= blocks_per_cu * nwarps <= 64
      # With one block per tile there is no later tile to prefetch.
      - blocks_per_cu > 0 or prefetch <= 1
      # Every block quantizes for itself, so there must be few of them, and the result must fit in shared memory.
      - inline_quantize == 0 or (blocks_per_cu > 0 and input_bytes / split_k <= 36864)
    first:
      - {nwarps: 4, threads_per_row: 128, rows_per_thread: 2, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
      - {nwarps: 4, threads_per_row: 64, rows_per_thread: 2, slices: 1, unroll: 2, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
      - {nwarps: 8, threads_per_row: 32, rows_per_thread: 2, slices: 2, unroll: 2, split_k: 1, blocks_per_cu: 4, prefetch: 0, inline_quantize: 1, early_launch: 0}
      # For short rows, such as small experts have.
      - {nwarps: 4, threads_per_row: 16, rows_per_thread: 2, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
  buffered:
    trials: 60
    when: batch <= 2 or not unpacks
    parameters:
      nwarps: [4, 8, 16]
      threads_per_row: [16, 32, 64, 128, 256]
      rows_per_thread: [1, 2, 4]
      slices: [1, 2, 4]
      unroll: [1, 2]
      blocks_per_cu: [1, 2, 3]
      prefetch: [0, 2]
      inline_quantize: [0, 1]
      early_launch: [0]
      stages: [1, 2]
      held: [2, 4, 8]
    in_model:
      look_ahead: [0, 1, 4]
    constraints:
      - threads_per_row <= nwarps * warp_size
      - slices <= calls_per_block
      - rows_per_thread * slices * unroll * matrices * batch <= (16 if batch == 1 else 32)
      - 2 * threads_per_row * slices * unroll <= 3 * max(calls_per_block * k / block_size, 8)
      - 8 <= blocks_per_cu * nwarps <= 48
      # Tiles are copied in whole 16-byte units.
      - nwarps * warp_size // threads_per_row * rows_per_thread * row_bytes % 16 == 0 and rows * row_bytes % 16 == 0
      # A thread's share of a tile fits in its registers, and takes most of them.
      - held == 0 or held == 2 or 8 * held * threads_per_row < rows_per_thread * row_bytes
      - held == 0 or rows_per_thread * row_bytes <= 16 * held * threads_per_row and held * matrices <= 8
      # All blocks are resident at once.
      - >-
        8192 <= blocks_per_cu * (stages * matrices * nwarps * warp_size // threads_per_row * rows_per_thread * row_bytes
        + inline_quantize * input_bytes) <= (shared_kb - 9 * blocks_per_cu) * 1024
    first:
      - {nwarps: 16, threads_per_row: 128, rows_per_thread: 4, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 0, stages: 1, held: 8}
      - {nwarps: 16, threads_per_row: 128, rows_per_thread: 1, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 0, stages: 1, held: 2}
      - {nwarps: 16, threads_per_row: 64, rows_per_thread: 1, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 0, stages: 2, held: 2}
      - {nwarps: 8, threads_per_row: 128, rows_per_thread: 1, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 0, stages: 1, held: 4}
      - {nwarps: 8, threads_per_row: 256, rows_per_thread: 1, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 0, stages: 1, held: 4}
      - {nwarps: 16, threads_per_row: 32, rows_per_thread: 1, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 0, stages: 2, held: 2}
      - {nwarps: 16, threads_per_row: 16, rows_per_thread: 4, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 0, stages: 1, held: 8}
      - {nwarps: 16, threads_per_row: 256, rows_per_thread: 1, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 0, early_launch: 0, stages: 1, held: 4}
      - {nwarps: 16, threads_per_row: 64, rows_per_thread: 1, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 0, stages: 1, held: 2}
  mma:
    trials: 40
    when: columns <= 128
    parameters:
      warps_k: [1, 2, 3, 4, 6, 8, 10, 12, 14, 16]
      warps_m: [1, 2, 4, 8]
      tile_columns: [8, 16, 24, 32, 40, 48]
      stages: [2, 3]
      round_steps: [1, 2, 4, 8]
      blocks_per_cu: [1, 2, 3]
      bulk: [0]
      early_launch: [0]
    in_model:
      look_ahead: [0, 1, 4]
    constraints:
      # The columns fit in the registers.
      - 3 <= warps_k * warps_m * blocks_per_cu and (warps_k * warps_m * blocks_per_cu + 3) // 4 * (4 * tile_columns + 52) <= 512
      # Nearly every warp has a unit of k, and warps share out rows only where k is short.
      - 4 * warps_k * ((units + warps_k - 1) // warps_k) <= 5 * units + 3 and (warps_m == 1 or warps_k >= units)
      # An expert's share varies, so its tiles may be wider.
      - min(columns, 16) <= tile_columns <= max(3 * columns if experts else 2 * columns - 1, 8)
      - >-
        blocks_per_cu * warps_k * (16 * warps_m * stages * unit_bytes + tile_columns * (64 * warps_m * round_steps + 16))
        <= (shared_kb - 3 * blocks_per_cu) * 1024
    first:
      - {warps_k: 12, warps_m: 1, tile_columns: 8, stages: 2, round_steps: 1, blocks_per_cu: 1, bulk: 0, early_launch: 0}
      - {warps_k: 8, warps_m: 1, tile_columns: 8, stages: 2, round_steps: 2, blocks_per_cu: 1, bulk: 0, early_launch: 0}
      - {warps_k: 4, warps_m: 1, tile_columns: 8, stages: 2, round_steps: 2, blocks_per_cu: 2, bulk: 0, early_launch: 0}
      - {warps_k: 4, warps_m: 1, tile_columns: 8, stages: 2, round_steps: 2, blocks_per_cu: 1, bulk: 0, early_launch: 0}
      - {warps_k: 2, warps_m: 4, tile_columns: 8, stages: 2, round_steps: 2, blocks_per_cu: 1, bulk: 0, early_launch: 0}
      - {warps_k: 8, warps_m: 1, tile_columns: 16, stages: 2, round_steps: 2, blocks_per_cu: 1, bulk: 0, early_launch: 0}
      - {warps_k: 4, warps_m: 1, tile_columns: 16, stages: 2, round_steps: 2, blocks_per_cu: 2, bulk: 0, early_launch: 0}
      - {warps_k: 4, warps_m: 1, tile_columns: 16, stages: 2, round_steps: 2, blocks_per_cu: 1, bulk: 0, early_launch: 0}
      - {warps_k: 2, warps_m: 4, tile_columns: 16, stages: 2, round_steps: 2, blocks_per_cu: 1, bulk: 0, early_launch: 0}
      - {warps_k: 8, warps_m: 1, tile_columns: 32, stages: 2, round_steps: 1, blocks_per_cu: 1, bulk: 0, early_launch: 0}
      - {warps_k: 4, warps_m: 1, tile_columns: 32, stages: 2, round_steps: 2, blocks_per_cu: 1, bulk: 0, early_launch: 0}
      # For weights that are floats.
      - {warps_k: 3, warps_m: 1, tile_columns: 8, stages: 2, round_steps: 2, blocks_per_cu: 1, bulk: 0, early_launch: 0}
      - {warps_k: 3, warps_m: 1, tile_columns: 16, stages: 2, round_steps: 2, blocks_per_cu: 1, bulk: 0, early_launch: 0}
  mmq:
    # Few: each takes as long to compile as dozens of mmvq's, and upstream's own values were tuned on NVIDIA cards.
    trials: 4
    parameters:
      nwarps: [2, 4, 8]
      tile_rows: [32, 64, 128]
      tile_columns: [8, 16, 32, 48, 64, 96, 128]
      occupancy: [1, 2, 4]
      stream_k: [0, 1, 2]
      fuse_gate: [0, 1]
    constraints:
      # With tensor cores, a warp covers 16 rows.
      - tile_rows == 16 * nwarps
      - fuse_gate == 0 or (matrices == 2 and stream_k == 0 and rows % 128 == 0)
      - stream_k <= occupancy and occupancy * nwarps <= 16
      # Tiles are neither mostly empty nor needlessly many.
      - min(columns, 128) / 2 <= tile_columns <= max(2 * columns, 16)
    first:
      - {nwarps: 8, tile_rows: 128, tile_columns: 128, occupancy: 1, stream_k: 0, fuse_gate: 0}
      - {nwarps: 4, tile_rows: 64, tile_columns: 128, occupancy: 2, stream_k: 2, fuse_gate: 0}
      - {nwarps: 4, tile_rows: 64, tile_columns: 64, occupancy: 2, stream_k: 0, fuse_gate: 1}
      - {nwarps: 4, tile_rows: 64, tile_columns: 64, occupancy: 2, stream_k: 0, fuse_gate: 0}
      - {nwarps: 8, tile_rows: 128, tile_columns: 64, occupancy: 2, stream_k: 0, fuse_gate: 0}
      - {nwarps: 8, tile_rows: 128, tile_columns: 32, occupancy: 2, stream_k: 0, fuse_gate: 1}
      - {nwarps: 8, tile_rows: 128, tile_columns: 32, occupancy: 2, stream_k: 0, fuse_gate: 0}
      - {nwarps: 4, tile_rows: 64, tile_columns: 32, occupancy: 4, stream_k: 0, fuse_gate: 0}
  blas:
    trials: 5
    parameters:
      chunk_mb: [16, 32, 64, 128, 256]
    constraints:
      # Beyond the size of the matrix, all are the same.
      - chunk_mb == 16 or chunk_mb * 1048576 < 4 * rows * k
    first: [{chunk_mb: 16}, {chunk_mb: 32}, {chunk_mb: 64}, {chunk_mb: 128}, {chunk_mb: 256}]
  family:
    trials: 3
    parameters:
      family: [0, 1, 2]
    constraints:
      - family != 0 or batch <= 8
    first: [{family: 0}, {family: 1}, {family: 2}]
  fused:
    trials: 8
    parameters:
      threads: [128, 256, 512, 1024]
      values: [1, 4]
    constraints:
      # A row that is taken whole fits in the block's registers.
      - longest_row <= 32 * threads
    first:
      - {threads: 256, values: 4}
      - {threads: 1024, values: 4}
      - {threads: 128, values: 1}
  in_place:
    trials: 8
    parameters:
      threads: [128, 256, 512]
      lanes: [8, 16, 32]
      prefetch: [0, 1]
    constraints:
      # A lane's part of all the states fits in its registers, and a block stays within a head.
      - 4 <= head_size // lanes <= 64 // batch and threads <= head_size * lanes
    first:
      - {threads: 256, lanes: 16, prefetch: 1}
      - {threads: 256, lanes: 32, prefetch: 1}
      - {threads: 128, lanes: 8, prefetch: 1}
  attend:
    trials: 24
    when: all_lines <= 8 or (head_size > 256 and all_lines <= 32)
    parameters:
      nwarps: [2, 4, 8]
      lines: [1, 2, 3, 4, 5, 6, 7, 8]
      eights: [1, 2]
      in_flight: [1, 2, 4, 8]
      blocks_per_cu: [1, 2, 3, 4, 8]
    constraints:
      # A team lies within a warp, and a step has from 8 to 256 cells.
      - head_size <= 8 * eights * warp_size
      - head_size <= nwarps * warp_size * eights * in_flight // (1 if head_size % 64 == 0 and head_size != 192 else 2) <= 32 * head_size
      # No line is empty, and the cache is read at most four times.
      - all_lines % lines == 0 and 4 * lines >= min(all_lines, 16)
      # The lines and the cells fit in the registers.
      - eights * (16 * lines + 8 * in_flight) + lines * in_flight <= 200
      - 8 <= nwarps * blocks_per_cu <= 32 and nwarps * lines * head_size <= 8192
    first:
      - {nwarps: 4, lines: 4, eights: 1, in_flight: 4, blocks_per_cu: 4}
      - {nwarps: 8, lines: 4, eights: 1, in_flight: 4, blocks_per_cu: 2}
      - {nwarps: 4, lines: 2, eights: 1, in_flight: 4, blocks_per_cu: 4}
      - {nwarps: 4, lines: 1, eights: 1, in_flight: 8, blocks_per_cu: 8}
      - {nwarps: 4, lines: 3, eights: 1, in_flight: 4, blocks_per_cu: 4}
      - {nwarps: 4, lines: 4, eights: 2, in_flight: 2, blocks_per_cu: 2}
      - {nwarps: 4, lines: 2, eights: 2, in_flight: 4, blocks_per_cu: 3}
  flash:
    trials: 24
    parameters:
      warps_m: [1, 2, 4, 8]
      warps_k: [1, 2, 4, 8]
      fragments: [1, 2]
      warp_cells: [16, 32, 64]
      stages: [2, 3, 4]
      hold_queries: [0, 1]
      blocks_per_cu: [1, 2, 3, 4]
    constraints:
      # A tile is mostly full, and the cache is not read more often than it must be.
      - min(all_lines, 64 if head_size <= 128 else 32) <= 16 * warps_m * fragments <= max(2 * all_lines - 1, 16)
      - 1 + (head_size <= 128) <= warps_m * warps_k <= 8 and warps_k * warp_cells <= 256
      # The sums fit in the registers of all blocks, and their steps in shared memory.
      - fragments * (head_size * (2 + hold_queries) // 4 + warp_cells // 2) + 30 <= min(255, 2048 // (warps_m * warps_k * blocks_per_cu))
      - >-
        blocks_per_cu * (3072 + max(warps_k * warp_cells * (stages * (row_bytes + 32 - 4 * packed) + packed * (2 * head_size + 16))
        + 16 * warps_m * fragments * (2 * head_size + 16), (warps_k > 1) * 16 * warps_m * warps_k * fragments * (4 * head_size + 40)))
        <= 1024 * shared_kb
    first:
      - {warps_m: 1, warps_k: 4, fragments: 1, warp_cells: 16, stages: 2, hold_queries: 1, blocks_per_cu: 1}
      - {warps_m: 1, warps_k: 2, fragments: 1, warp_cells: 16, stages: 2, hold_queries: 1, blocks_per_cu: 2}
      - {warps_m: 1, warps_k: 2, fragments: 1, warp_cells: 16, stages: 2, hold_queries: 1, blocks_per_cu: 1}
      - {warps_m: 1, warps_k: 1, fragments: 1, warp_cells: 16, stages: 2, hold_queries: 0, blocks_per_cu: 1}
      - {warps_m: 2, warps_k: 2, fragments: 1, warp_cells: 16, stages: 2, hold_queries: 1, blocks_per_cu: 1}
      - {warps_m: 2, warps_k: 1, fragments: 1, warp_cells: 16, stages: 2, hold_queries: 0, blocks_per_cu: 1}
      - {warps_m: 4, warps_k: 1, fragments: 2, warp_cells: 32, stages: 2, hold_queries: 0, blocks_per_cu: 1}
      - {warps_m: 4, warps_k: 1, fragments: 1, warp_cells: 32, stages: 2, hold_queries: 1, blocks_per_cu: 1}
      - {warps_m: 4, warps_k: 1, fragments: 1, warp_cells: 16, stages: 2, hold_queries: 0, blocks_per_cu: 1}
  fattn_mma:
    trials: 12
    when: all_lines > 8
    parameters:
      threads: [64, 128, 256]
      tile_lines: [16, 32]
      step_cells: [32, 64, 128]
      chunk: [64, 128, 256]
      occupancy: [1, 2, 3, 4]
      blocks_per_cu: [0, 1, 2, 3, 4]
      stages: [1]
      hold_queries: [0, 1]
    constraints:
      # A tile is mostly full, and each warp has 16 of its lines and at least 16 cells of a step.
      - min(all_lines, 32) <= tile_lines <= max(2 * all_lines - 1, 16)
      - tile_lines <= 16 * threads // warp_size <= tile_lines * step_cells // 16
      - min(head_size // 2, 128) <= chunk <= head_size and (stages == 1 or chunk == head_size)
      - blocks_per_cu % occupancy == 0 and threads * occupancy <= (512 if head_size <= 128 else 256)
      - >-
        2 * max(threads // warp_size * 16 * (min(chunk, 128) + 8), tile_lines * (head_size + 8),
        (stages * (chunk + 8) + tile_lines) * step_cells + 8 * tile_lines + (not hold_queries) * tile_lines * (head_size + 8))
        <= 1024 * shared_kb
    first:
      # Near upstream's, for heads of 64, of 128, and of 256 or more.
      - {threads: 128, tile_lines: 32, step_cells: 64, chunk: 64, occupancy: 2, blocks_per_cu: 2, stages: 1, hold_queries: 1}
      - {threads: 128, tile_lines: 32, step_cells: 64, chunk: 128, occupancy: 2, blocks_per_cu: 2, stages: 1, hold_queries: 1}
      - {threads: 128, tile_lines: 32, step_cells: 32, chunk: 256, occupancy: 2, blocks_per_cu: 2, stages: 1, hold_queries: 0}
      # For a few tokens.
      - {threads: 128, tile_lines: 16, step_cells: 64, chunk: 64, occupancy: 2, blocks_per_cu: 2, stages: 1, hold_queries: 1}
      - {threads: 64, tile_lines: 16, step_cells: 32, chunk: 128, occupancy: 4, blocks_per_cu: 4, stages: 1, hold_queries: 0}
  attention_family:
    trials: 3
    parameters:
      family: [0, 1, 2]
    constraints:
      - family != 0 or tokens <= 4
    first: [{family: 0}, {family: 1}, {family: 2}]
