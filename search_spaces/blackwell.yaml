extends: hopper
architectures:
  sm_100:
    warp_size: 32
    limits: {waves: 16, registers: 512, register_granule: 8, blocks: 32, shared_kb: 228, block_shared_kb: 48, shared_opt_in: true, shared_granule: 128, reserved_shared_bytes: 1024}
  sm_103:
    warp_size: 32
    limits: {waves: 16, registers: 512, register_granule: 8, blocks: 32, shared_kb: 228, block_shared_kb: 48, shared_opt_in: true, shared_granule: 128, reserved_shared_bytes: 1024}
  sm_120:
    warp_size: 32
    limits: {waves: 12, registers: 512, register_granule: 8, blocks: 24, shared_kb: 100, block_shared_kb: 48, shared_opt_in: true, shared_granule: 128, reserved_shared_bytes: 1024}
  sm_121:
    warp_size: 32
    limits: {waves: 12, registers: 512, register_granule: 8, blocks: 24, shared_kb: 100, block_shared_kb: 48, shared_opt_in: true, shared_granule: 128, reserved_shared_bytes: 1024}
solvers:
  # A GeForce multiplies 8-bit integers far faster than it does halves into floats.
  mmq: {when: batch > 64 or not unpacks}
  staged:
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
      # For the GeForces, which have less than half the shared memory.
      - {nwarps: 16, threads_per_row: 64, rows_per_thread: 1, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 1, stages: 2}
      - {nwarps: 16, threads_per_row: 64, rows_per_thread: 2, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 1, stages: 3}
      - {nwarps: 8, threads_per_row: 128, rows_per_thread: 1, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 1, stages: 2}
      - {nwarps: 16, threads_per_row: 16, rows_per_thread: 2, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 1, stages: 2}
      - {nwarps: 16, threads_per_row: 256, rows_per_thread: 1, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 0, early_launch: 1, stages: 2}
      - {nwarps: 8, threads_per_row: 256, rows_per_thread: 1, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 1, stages: 3}
  mma:
    first:
      - {warps_k: 16, warps_m: 1, tile_columns: 8, stages: 2, round_steps: 8, blocks_per_cu: 1, bulk: 1, early_launch: 1}
      - {warps_k: 14, warps_m: 1, tile_columns: 8, stages: 2, round_steps: 4, blocks_per_cu: 1, bulk: 1, early_launch: 1}
      - {warps_k: 12, warps_m: 1, tile_columns: 8, stages: 2, round_steps: 2, blocks_per_cu: 1, bulk: 1, early_launch: 1}
      - {warps_k: 8, warps_m: 1, tile_columns: 8, stages: 2, round_steps: 4, blocks_per_cu: 1, bulk: 1, early_launch: 1}
      - {warps_k: 6, warps_m: 1, tile_columns: 8, stages: 2, round_steps: 4, blocks_per_cu: 1, bulk: 1, early_launch: 1}
      - {warps_k: 4, warps_m: 1, tile_columns: 8, stages: 2, round_steps: 4, blocks_per_cu: 2, bulk: 1, early_launch: 1}
      - {warps_k: 4, warps_m: 1, tile_columns: 8, stages: 2, round_steps: 2, blocks_per_cu: 1, bulk: 1, early_launch: 1}
      - {warps_k: 2, warps_m: 4, tile_columns: 8, stages: 2, round_steps: 2, blocks_per_cu: 1, bulk: 1, early_launch: 1}
      - {warps_k: 12, warps_m: 1, tile_columns: 16, stages: 2, round_steps: 2, blocks_per_cu: 1, bulk: 1, early_launch: 1}
      - {warps_k: 8, warps_m: 1, tile_columns: 16, stages: 2, round_steps: 2, blocks_per_cu: 1, bulk: 1, early_launch: 1}
      - {warps_k: 4, warps_m: 1, tile_columns: 16, stages: 2, round_steps: 2, blocks_per_cu: 2, bulk: 1, early_launch: 1}
      - {warps_k: 2, warps_m: 4, tile_columns: 16, stages: 2, round_steps: 2, blocks_per_cu: 1, bulk: 1, early_launch: 1}
      - {warps_k: 8, warps_m: 1, tile_columns: 32, stages: 2, round_steps: 2, blocks_per_cu: 1, bulk: 1, early_launch: 1}
      - {warps_k: 4, warps_m: 1, tile_columns: 32, stages: 2, round_steps: 2, blocks_per_cu: 1, bulk: 1, early_launch: 1}
      - {warps_k: 2, warps_m: 4, tile_columns: 32, stages: 2, round_steps: 2, blocks_per_cu: 1, bulk: 1, early_launch: 1}
  flash:
    first:
      - {warps_m: 1, warps_k: 4, fragments: 1, warp_cells: 16, stages: 2, hold_queries: 1, blocks_per_cu: 1}
      - {warps_m: 1, warps_k: 2, fragments: 1, warp_cells: 16, stages: 2, hold_queries: 1, blocks_per_cu: 2}
      - {warps_m: 1, warps_k: 2, fragments: 1, warp_cells: 16, stages: 2, hold_queries: 1, blocks_per_cu: 1}
      - {warps_m: 2, warps_k: 2, fragments: 1, warp_cells: 16, stages: 2, hold_queries: 1, blocks_per_cu: 1}
      - {warps_m: 4, warps_k: 1, fragments: 2, warp_cells: 32, stages: 2, hold_queries: 0, blocks_per_cu: 1}
      - {warps_m: 4, warps_k: 1, fragments: 1, warp_cells: 32, stages: 2, hold_queries: 1, blocks_per_cu: 1}
      - {warps_m: 4, warps_k: 1, fragments: 1, warp_cells: 16, stages: 2, hold_queries: 0, blocks_per_cu: 1}
  int8:
    trials: 20
    first:
      # For these cards, nvcc spills in some types where a warp is wide or its loop unrolled.
      - {warps_m: 8, warps_n: 1, row_fragments: 1, column_fragments: 8, stages: 2, unroll: 1, blocks_per_cu: 1}
      - {warps_m: 4, warps_n: 2, row_fragments: 2, column_fragments: 4, stages: 2, unroll: 2, blocks_per_cu: 1}
      - {warps_m: 3, warps_n: 2, row_fragments: 2, column_fragments: 4, stages: 2, unroll: 2, blocks_per_cu: 1}
      - {warps_m: 4, warps_n: 1, row_fragments: 2, column_fragments: 8, stages: 2, unroll: 1, blocks_per_cu: 1}
      - {warps_m: 4, warps_n: 2, row_fragments: 1, column_fragments: 4, stages: 2, unroll: 4, blocks_per_cu: 1}
      - {warps_m: 8, warps_n: 1, row_fragments: 1, column_fragments: 4, stages: 2, unroll: 4, blocks_per_cu: 1}
      - {warps_m: 4, warps_n: 1, row_fragments: 1, column_fragments: 4, stages: 2, unroll: 2, blocks_per_cu: 2}
      - {warps_m: 2, warps_n: 2, row_fragments: 1, column_fragments: 2, stages: 3, unroll: 4, blocks_per_cu: 2}
  fattn_mma: {when: all_lines > 8}
