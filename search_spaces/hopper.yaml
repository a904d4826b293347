extends: ampere
architectures:
  sm_90:
    warp_size: 32
    limits: {waves: 16, registers: 512, register_granule: 8, blocks: 32, shared_kb: 228, block_shared_kb: 48, shared_opt_in: true, shared_granule: 128, reserved_shared_bytes: 1024}
solvers:
  mmvq:
    trials: 60
    # Beyond that, mma is faster.
    when: batch == 1 or experts or not unpacks
    # From here on a kernel can start, and prefetch, while the one ahead of it still runs.
    parameters:
      prefetch: [0, 1, 2, 4]
      early_launch: [0, 1]
    in_model:
      look_ahead: [0, 4, 16]
    first:
      - {nwarps: 4, threads_per_row: 128, rows_per_thread: 2, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 1, inline_quantize: 0, early_launch: 1}
      - {nwarps: 4, threads_per_row: 64, rows_per_thread: 4, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 1, inline_quantize: 0, early_launch: 1}
      - {nwarps: 4, threads_per_row: 64, rows_per_thread: 2, slices: 1, unroll: 2, split_k: 1, blocks_per_cu: 0, prefetch: 1, inline_quantize: 0, early_launch: 0}
      - {nwarps: 8, threads_per_row: 32, rows_per_thread: 2, slices: 2, unroll: 2, split_k: 1, blocks_per_cu: 2, prefetch: 2, inline_quantize: 1, early_launch: 1}
      - {nwarps: 8, threads_per_row: 16, rows_per_thread: 2, slices: 2, unroll: 1, split_k: 1, blocks_per_cu: 4, prefetch: 2, inline_quantize: 1, early_launch: 1}
      - {nwarps: 16, threads_per_row: 32, rows_per_thread: 2, slices: 2, unroll: 1, split_k: 1, blocks_per_cu: 1, prefetch: 1, inline_quantize: 1, early_launch: 1}
      - {nwarps: 16, threads_per_row: 64, rows_per_thread: 2, slices: 4, unroll: 1, split_k: 1, blocks_per_cu: 2, prefetch: 2, inline_quantize: 1, early_launch: 1}
      - {nwarps: 32, threads_per_row: 64, rows_per_thread: 2, slices: 1, unroll: 2, split_k: 1, blocks_per_cu: 1, prefetch: 1, inline_quantize: 1, early_launch: 1}
  buffered: none
  staged:
    trials: 80
    when: batch <= 2 or not unpacks
    parameters:
      nwarps: [4, 8, 16, 32]
      threads_per_row: [16, 32, 64, 128, 256]
      rows_per_thread: [1, 2, 4]
      slices: [1, 2, 4]
      unroll: [1, 2]
      blocks_per_cu: [1, 2, 3]
      prefetch: [0, 2, 4]
      inline_quantize: [0, 1]
      early_launch: [0, 1]
      stages: [2, 3, 4, 6]
    in_model:
      look_ahead: [0, 4, 16]
      evict_first: [0, 1]
    constraints:
      - threads_per_row <= nwarps * warp_size
      - slices <= calls_per_block
      - rows_per_thread * slices * unroll * matrices * batch <= (16 if batch == 1 else 32)
      - 2 * threads_per_row * slices * unroll <= 3 * max(calls_per_block * k / block_size, 8)
      - 8 <= blocks_per_cu * nwarps <= 64
      # Tiles are copied in whole 16-byte units.
      - nwarps * warp_size // threads_per_row * rows_per_thread * row_bytes % 16 == 0 and rows * row_bytes % 16 == 0
      # The stages keep enough bytes in flight to cover the memory's latency, and all blocks are resident at once.
      - >-
        32768 <= blocks_per_cu * (stages * matrices * nwarps * warp_size // threads_per_row * rows_per_thread * row_bytes
        + inline_quantize * input_bytes) <= (shared_kb - 9 * blocks_per_cu) * 1024
    first:
      - {nwarps: 16, threads_per_row: 64, rows_per_thread: 2, slices: 4, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 1, stages: 2}
      - {nwarps: 8, threads_per_row: 64, rows_per_thread: 2, slices: 4, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 1, stages: 4}
      - {nwarps: 16, threads_per_row: 64, rows_per_thread: 1, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 1, stages: 4}
      - {nwarps: 16, threads_per_row: 128, rows_per_thread: 2, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 1, stages: 4}
      - {nwarps: 8, threads_per_row: 64, rows_per_thread: 1, slices: 2, unroll: 1, blocks_per_cu: 2, prefetch: 0, inline_quantize: 1, early_launch: 1, stages: 4}
      - {nwarps: 16, threads_per_row: 256, rows_per_thread: 2, slices: 4, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 1, stages: 3}
      - {nwarps: 32, threads_per_row: 256, rows_per_thread: 1, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 1, stages: 3}
      - {nwarps: 8, threads_per_row: 256, rows_per_thread: 2, slices: 2, unroll: 1, blocks_per_cu: 2, prefetch: 0, inline_quantize: 1, early_launch: 1, stages: 3}
      - {nwarps: 8, threads_per_row: 32, rows_per_thread: 2, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 1, stages: 3}
      # For short rows, and for weights that are floats.
      - {nwarps: 16, threads_per_row: 16, rows_per_thread: 2, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 1, stages: 3}
      - {nwarps: 4, threads_per_row: 64, rows_per_thread: 2, slices: 1, unroll: 1, blocks_per_cu: 2, prefetch: 0, inline_quantize: 0, early_launch: 1, stages: 2}
  mma:
    when: columns <= 128 and (batch > 1 or experts)
    parameters:
      bulk: [0, 1]
      early_launch: [1]
    in_model:
      look_ahead: [0, 4, 16]
      evict_first: [0, 1]
    first:
      - {warps_k: 16, warps_m: 1, tile_columns: 8, stages: 2, round_steps: 8, blocks_per_cu: 1, bulk: 1, early_launch: 1}
      - {warps_k: 14, warps_m: 1, tile_columns: 8, stages: 2, round_steps: 8, blocks_per_cu: 1, bulk: 1, early_launch: 1}
      - {warps_k: 12, warps_m: 1, tile_columns: 8, stages: 2, round_steps: 4, blocks_per_cu: 2, bulk: 1, early_launch: 1}
      - {warps_k: 10, warps_m: 1, tile_columns: 8, stages: 2, round_steps: 4, blocks_per_cu: 2, bulk: 1, early_launch: 1}
      - {warps_k: 8, warps_m: 1, tile_columns: 8, stages: 2, round_steps: 4, blocks_per_cu: 2, bulk: 1, early_launch: 1}
      - {warps_k: 8, warps_m: 1, tile_columns: 8, stages: 2, round_steps: 4, blocks_per_cu: 1, bulk: 1, early_launch: 1}
      - {warps_k: 4, warps_m: 1, tile_columns: 8, stages: 2, round_steps: 4, blocks_per_cu: 2, bulk: 1, early_launch: 1}
      - {warps_k: 6, warps_m: 1, tile_columns: 8, stages: 2, round_steps: 4, blocks_per_cu: 2, bulk: 1, early_launch: 1}
      - {warps_k: 3, warps_m: 4, tile_columns: 8, stages: 2, round_steps: 2, blocks_per_cu: 1, bulk: 1, early_launch: 1}
      - {warps_k: 2, warps_m: 4, tile_columns: 8, stages: 2, round_steps: 4, blocks_per_cu: 2, bulk: 1, early_launch: 1}
      - {warps_k: 16, warps_m: 1, tile_columns: 16, stages: 2, round_steps: 4, blocks_per_cu: 1, bulk: 1, early_launch: 1}
      - {warps_k: 12, warps_m: 1, tile_columns: 16, stages: 3, round_steps: 4, blocks_per_cu: 1, bulk: 1, early_launch: 1}
      - {warps_k: 8, warps_m: 1, tile_columns: 16, stages: 2, round_steps: 4, blocks_per_cu: 2, bulk: 1, early_launch: 1}
      - {warps_k: 8, warps_m: 1, tile_columns: 16, stages: 3, round_steps: 2, blocks_per_cu: 2, bulk: 0, early_launch: 1}
      - {warps_k: 4, warps_m: 1, tile_columns: 16, stages: 2, round_steps: 2, blocks_per_cu: 2, bulk: 1, early_launch: 1}
      - {warps_k: 2, warps_m: 4, tile_columns: 16, stages: 3, round_steps: 2, blocks_per_cu: 2, bulk: 1, early_launch: 1}
      - {warps_k: 12, warps_m: 1, tile_columns: 24, stages: 3, round_steps: 4, blocks_per_cu: 1, bulk: 1, early_launch: 1}
      - {warps_k: 10, warps_m: 1, tile_columns: 24, stages: 3, round_steps: 4, blocks_per_cu: 1, bulk: 1, early_launch: 1}
      - {warps_k: 3, warps_m: 4, tile_columns: 24, stages: 3, round_steps: 2, blocks_per_cu: 1, bulk: 0, early_launch: 1}
      - {warps_k: 2, warps_m: 4, tile_columns: 24, stages: 3, round_steps: 4, blocks_per_cu: 1, bulk: 0, early_launch: 1}
      - {warps_k: 8, warps_m: 1, tile_columns: 32, stages: 3, round_steps: 8, blocks_per_cu: 1, bulk: 1, early_launch: 1}
      - {warps_k: 8, warps_m: 1, tile_columns: 32, stages: 2, round_steps: 4, blocks_per_cu: 1, bulk: 1, early_launch: 1}
      - {warps_k: 4, warps_m: 1, tile_columns: 32, stages: 2, round_steps: 2, blocks_per_cu: 2, bulk: 1, early_launch: 1}
      - {warps_k: 8, warps_m: 1, tile_columns: 40, stages: 3, round_steps: 4, blocks_per_cu: 1, bulk: 1, early_launch: 1}
      - {warps_k: 8, warps_m: 1, tile_columns: 48, stages: 3, round_steps: 4, blocks_per_cu: 1, bulk: 1, early_launch: 1}
  # Where mma or blas serves, it is faster on this card.
  mmq: {when: experts and columns > 128 or not unpacks}
  blas: {when: batch > 64 or not unpacks}
  family: {when: not unpacks}
  flash:
    first:
      - {warps_m: 1, warps_k: 4, fragments: 1, warp_cells: 16, stages: 3, hold_queries: 1, blocks_per_cu: 2}
      - {warps_m: 1, warps_k: 4, fragments: 1, warp_cells: 16, stages: 2, hold_queries: 0, blocks_per_cu: 2}
      - {warps_m: 1, warps_k: 2, fragments: 1, warp_cells: 16, stages: 3, hold_queries: 1, blocks_per_cu: 3}
      - {warps_m: 1, warps_k: 4, fragments: 1, warp_cells: 16, stages: 3, hold_queries: 1, blocks_per_cu: 1}
      - {warps_m: 2, warps_k: 2, fragments: 1, warp_cells: 16, stages: 3, hold_queries: 1, blocks_per_cu: 2}
      - {warps_m: 2, warps_k: 2, fragments: 1, warp_cells: 16, stages: 2, hold_queries: 0, blocks_per_cu: 2}
      - {warps_m: 4, warps_k: 1, fragments: 2, warp_cells: 64, stages: 2, hold_queries: 0, blocks_per_cu: 2}
      - {warps_m: 4, warps_k: 1, fragments: 2, warp_cells: 32, stages: 3, hold_queries: 0, blocks_per_cu: 2}
      - {warps_m: 4, warps_k: 1, fragments: 1, warp_cells: 32, stages: 3, hold_queries: 1, blocks_per_cu: 2}
      - {warps_m: 4, warps_k: 1, fragments: 1, warp_cells: 32, stages: 2, hold_queries: 0, blocks_per_cu: 2}
      - {warps_m: 8, warps_k: 1, fragments: 1, warp_cells: 32, stages: 2, hold_queries: 0, blocks_per_cu: 1}
  int8:
    trials: 12
    first:
      - {warps_m: 4, warps_n: 2, row_fragments: 2, column_fragments: 8, stages: 2, unroll: 4, blocks_per_cu: 1}
      - {warps_m: 4, warps_n: 1, row_fragments: 2, column_fragments: 8, stages: 2, unroll: 4, blocks_per_cu: 2}
      - {warps_m: 4, warps_n: 1, row_fragments: 1, column_fragments: 4, stages: 2, unroll: 4, blocks_per_cu: 3}
      - {warps_m: 2, warps_n: 2, row_fragments: 1, column_fragments: 4, stages: 4, unroll: 4, blocks_per_cu: 2}
      - {warps_m: 4, warps_n: 1, row_fragments: 2, column_fragments: 8, stages: 2, unroll: 1, blocks_per_cu: 2}
      - {warps_m: 4, warps_n: 1, row_fragments: 2, column_fragments: 4, stages: 2, unroll: 1, blocks_per_cu: 3}
      - {warps_m: 2, warps_n: 2, row_fragments: 1, column_fragments: 2, stages: 3, unroll: 4, blocks_per_cu: 2}
  # Where flash serves, it is ahead on this card.
  fattn_mma: {when: all_lines > 8 and head_size > 256}
