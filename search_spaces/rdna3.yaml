extends: rdna2
architectures:
  gfx1102:
    warp_size: 32
    cache_mb: 32
    limits: &small {waves: 16, registers: 1024, register_granule: 16, blocks: 32, shared_kb: 128, block_shared_kb: 64, blocks_are_barriers: true}
  gfx1103:
    warp_size: 32
    limits: *small
  gfx1101:
    warp_size: 32
    cache_mb: 64
    limits: &large {waves: 16, registers: 1536, register_granule: 24, blocks: 32, shared_kb: 128, block_shared_kb: 64, blocks_are_barriers: true}
  gfx1100:
    warp_size: 32
    cache_mb: 96
    limits: *large
solvers:
  mmvq:
    first:
      # Upstream, by type. One warp won for Q4_K (llama.cpp pull request 23528), and two for Q6_K (23349).
      - {nwarps: 8, threads_per_row: 256, rows_per_thread: 1, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
      - {nwarps: 1, threads_per_row: 32, rows_per_thread: 1, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
      - {nwarps: 2, threads_per_row: 64, rows_per_thread: 1, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
      # Several rows to a block, which upstream does not try here.
      - {nwarps: 4, threads_per_row: 32, rows_per_thread: 2, slices: 2, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
  mmq:
    parameters:
      nwarps: [2, 4, 8]
      tile_columns: [16, 32, 48, 64, 80, 96, 112, 128]
    constraints:
      # With matrix instructions, a warp covers 16 rows.
      - tile_rows == 16 * nwarps
      - stream_k <= occupancy
      - min(columns, 64) / 2 <= tile_columns <= max(2 * columns, 16)
    first:
      # Upstream, for this family and for its neighbours.
      - {nwarps: 4, tile_rows: 64, tile_columns: 128, occupancy: 1, stream_k: 0, fuse_gate: 0}
      - {nwarps: 4, tile_rows: 64, tile_columns: 64, occupancy: 1, stream_k: 0, fuse_gate: 0}
      - {nwarps: 4, tile_rows: 64, tile_columns: 32, occupancy: 1, stream_k: 0, fuse_gate: 0}
      - {nwarps: 8, tile_rows: 128, tile_columns: 128, occupancy: 2, stream_k: 0, fuse_gate: 0}
      - {nwarps: 4, tile_rows: 64, tile_columns: 128, occupancy: 2, stream_k: 0, fuse_gate: 0}
  mma:
    trials: 40
    when: columns <= 128
    parameters:
      warps_k: [1, 2, 3, 4, 6, 8, 12]
      warps_m: [1, 2, 4]
      tile_columns: [8, 16]
      stages: [2]
      round_steps: [1, 2, 4]
      blocks_per_cu: [1, 2, 3, 4]
      bulk: [0]
      early_launch: [0]
    constraints:
      - 2 <= warps_k * warps_m <= 12
      # Nearly every warp has a unit of k, and warps share out rows only where k is short.
      - 4 * warps_k * ((units + warps_k - 1) // warps_k) <= 5 * units + 3 and (warps_m == 1 or warps_k >= units)
      - min(columns, 16) <= tile_columns <= max(2 * columns, 8)
      - warps_k * (16 * warps_m * stages * unit_bytes + tile_columns * (64 * warps_m * round_steps + 16)) <= 61 * 1024
    first:
      - {warps_k: 8, warps_m: 1, tile_columns: 8, stages: 2, round_steps: 2, blocks_per_cu: 2, bulk: 0, early_launch: 0}
      - {warps_k: 4, warps_m: 1, tile_columns: 8, stages: 2, round_steps: 2, blocks_per_cu: 2, bulk: 0, early_launch: 0}
      - {warps_k: 2, warps_m: 2, tile_columns: 8, stages: 2, round_steps: 2, blocks_per_cu: 2, bulk: 0, early_launch: 0}
      - {warps_k: 8, warps_m: 1, tile_columns: 16, stages: 2, round_steps: 2, blocks_per_cu: 2, bulk: 0, early_launch: 0}
      - {warps_k: 4, warps_m: 1, tile_columns: 16, stages: 2, round_steps: 2, blocks_per_cu: 2, bulk: 0, early_launch: 0}
      - {warps_k: 2, warps_m: 2, tile_columns: 16, stages: 2, round_steps: 2, blocks_per_cu: 2, bulk: 0, early_launch: 0}
      # For weights that are floats.
      - {warps_k: 2, warps_m: 1, tile_columns: 8, stages: 2, round_steps: 2, blocks_per_cu: 2, bulk: 0, early_launch: 0}
      - {warps_k: 2, warps_m: 1, tile_columns: 16, stages: 2, round_steps: 2, blocks_per_cu: 2, bulk: 0, early_launch: 0}
  fattn_tile: {when: all_lines > 8 and (head_size > 256 or group % 2 or all_lines <= 16)}
  fattn_mma:
    trials: 24
    when: all_lines > 8 and head_size <= 256 and group > 1
    parameters:
      threads: [64, 128, 256]
      tile_lines: [16, 32, 64]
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
      - blocks_per_cu % occupancy == 0 and threads * occupancy <= 512
      - >-
        2 * max(threads // warp_size * 16 * (min(chunk, 128) + 8), tile_lines * (head_size + 8),
        (stages * (chunk + 8) + tile_lines) * step_cells + 8 * tile_lines + (not hold_queries) * tile_lines * (head_size + 8))
        <= 64 * 1024
    first:
      # These give a warp few cells of a step, and so spill least: for heads of 128, and of 256.
      - {threads: 256, tile_lines: 64, step_cells: 64, chunk: 128, occupancy: 2, blocks_per_cu: 2, stages: 1, hold_queries: 0}
      - {threads: 256, tile_lines: 64, step_cells: 32, chunk: 128, occupancy: 2, blocks_per_cu: 2, stages: 1, hold_queries: 0}
      # Near upstream's, for heads of 64 and 128.
      - {threads: 128, tile_lines: 64, step_cells: 64, chunk: 64, occupancy: 2, blocks_per_cu: 0, stages: 1, hold_queries: 1}
      - {threads: 128, tile_lines: 64, step_cells: 64, chunk: 128, occupancy: 2, blocks_per_cu: 2, stages: 1, hold_queries: 1}
      - {threads: 128, tile_lines: 64, step_cells: 32, chunk: 128, occupancy: 2, blocks_per_cu: 2, stages: 1, hold_queries: 0}
      # For a few tokens.
      - {threads: 128, tile_lines: 32, step_cells: 64, chunk: 64, occupancy: 2, blocks_per_cu: 4, stages: 1, hold_queries: 1}
      - {threads: 128, tile_lines: 32, step_cells: 32, chunk: 128, occupancy: 2, blocks_per_cu: 4, stages: 1, hold_queries: 0}
      - {threads: 64, tile_lines: 16, step_cells: 32, chunk: 64, occupancy: 2, blocks_per_cu: 4, stages: 1, hold_queries: 1}
      - {threads: 64, tile_lines: 16, step_cells: 32, chunk: 128, occupancy: 2, blocks_per_cu: 4, stages: 1, hold_queries: 0}
