extends: turing
architectures:
  sm_80:
    warp_size: 32
    limits: {waves: 16, registers: 512, register_granule: 8, blocks: 32, shared_kb: 164, block_shared_kb: 48, shared_opt_in: true, shared_granule: 128, reserved_shared_bytes: 1024}
  sm_86:
    warp_size: 32
    limits: {waves: 12, registers: 512, register_granule: 8, blocks: 16, shared_kb: 100, block_shared_kb: 48, shared_opt_in: true, shared_granule: 128, reserved_shared_bytes: 1024}
  sm_87:
    warp_size: 32
    limits: {waves: 12, registers: 512, register_granule: 8, blocks: 16, shared_kb: 164, block_shared_kb: 48, shared_opt_in: true, shared_granule: 128, reserved_shared_bytes: 1024}
solvers:
  buffered:
    # From here on, copies to shared memory are asynchronous.
    parameters:
      stages: [2, 3, 4]
      held: [0]
    first:
      - {nwarps: 16, threads_per_row: 64, rows_per_thread: 2, slices: 4, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 0, stages: 2, held: 0}
      - {nwarps: 16, threads_per_row: 64, rows_per_thread: 1, slices: 4, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 0, stages: 4, held: 0}
      - {nwarps: 16, threads_per_row: 64, rows_per_thread: 1, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 0, stages: 2, held: 0}
      - {nwarps: 16, threads_per_row: 128, rows_per_thread: 1, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 0, stages: 2, held: 0}
      - {nwarps: 8, threads_per_row: 64, rows_per_thread: 1, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 0, stages: 2, held: 0}
      - {nwarps: 8, threads_per_row: 16, rows_per_thread: 1, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 0, stages: 2, held: 0}
      - {nwarps: 16, threads_per_row: 256, rows_per_thread: 1, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 0, stages: 3, held: 0}
      - {nwarps: 16, threads_per_row: 256, rows_per_thread: 1, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 0, early_launch: 0, stages: 2, held: 0}
      - {nwarps: 16, threads_per_row: 256, rows_per_thread: 4, slices: 1, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 0, stages: 3, held: 0}
      - {nwarps: 8, threads_per_row: 256, rows_per_thread: 1, slices: 2, unroll: 1, blocks_per_cu: 1, prefetch: 0, inline_quantize: 1, early_launch: 0, stages: 3, held: 0}
  int8:
    trials: 20
    when: columns > (8 if experts else 16)
    parameters:
      warps_m: [1, 2, 3, 4, 6, 8]
      warps_n: [1, 2, 4]
      row_fragments: [1, 2]
      column_fragments: [2, 4, 8, 16]
      stages: [2, 3, 4]
      unroll: [1, 2, 4]
      blocks_per_cu: [1, 2, 3, 4]
    constraints:
      - 4 <= warps_m * warps_n * blocks_per_cu <= 16 and (unroll == 1 or row_fragments * column_fragments <= 16)
      # The sums, and the operands of the runs that are unrolled, fit in the registers of all blocks.
      - >-
        min(4 * row_fragments * column_fragments * (3 if unroll > 1 else 1) + 40 * row_fragments + (40 if unroll > 1 else 56), 255)
        <= 512 // ((warps_m * warps_n * blocks_per_cu + 3) // 4)
      # Tiles are neither mostly empty nor needlessly many. An expert's share varies, so its tiles may be wider.
      - min(columns, 64) <= 8 * warps_n * column_fragments * (1 if columns > 128 else 2)
      - 8 * warps_n * column_fragments <= max(3 * columns if experts else 2 * columns - 1, 16)
      - >-
        blocks_per_cu * (2048 + stages * (16 * warps_m * row_fragments * unit_bytes + 2560 * warps_n * column_fragments))
        <= 1024 * shared_kb
    first:
      - {warps_m: 4, warps_n: 1, row_fragments: 2, column_fragments: 8, stages: 2, unroll: 1, blocks_per_cu: 1}
      - {warps_m: 4, warps_n: 1, row_fragments: 2, column_fragments: 8, stages: 2, unroll: 4, blocks_per_cu: 1}
      - {warps_m: 4, warps_n: 2, row_fragments: 2, column_fragments: 4, stages: 2, unroll: 2, blocks_per_cu: 1}
      - {warps_m: 8, warps_n: 1, row_fragments: 1, column_fragments: 8, stages: 2, unroll: 2, blocks_per_cu: 1}
      - {warps_m: 3, warps_n: 2, row_fragments: 2, column_fragments: 4, stages: 2, unroll: 2, blocks_per_cu: 1}
      - {warps_m: 4, warps_n: 2, row_fragments: 1, column_fragments: 4, stages: 2, unroll: 4, blocks_per_cu: 1}
      - {warps_m: 8, warps_n: 1, row_fragments: 1, column_fragments: 4, stages: 2, unroll: 4, blocks_per_cu: 1}
      - {warps_m: 4, warps_n: 1, row_fragments: 1, column_fragments: 4, stages: 2, unroll: 2, blocks_per_cu: 2}
      - {warps_m: 2, warps_n: 2, row_fragments: 1, column_fragments: 2, stages: 3, unroll: 4, blocks_per_cu: 2}
  fattn_mma:
    parameters:
      tile_lines: [16, 32, 64]
      stages: [1, 2]
    first:
      # Near upstream's, for heads of 64, 128, 256 and 512.
      - {threads: 128, tile_lines: 64, step_cells: 64, chunk: 64, occupancy: 2, blocks_per_cu: 2, stages: 2, hold_queries: 1}
      - {threads: 128, tile_lines: 64, step_cells: 64, chunk: 128, occupancy: 2, blocks_per_cu: 2, stages: 2, hold_queries: 1}
      - {threads: 128, tile_lines: 64, step_cells: 32, chunk: 256, occupancy: 2, blocks_per_cu: 2, stages: 2, hold_queries: 1}
      - {threads: 256, tile_lines: 64, step_cells: 32, chunk: 256, occupancy: 1, blocks_per_cu: 1, stages: 1, hold_queries: 0}
      # The best on an H200, for heads of 512.
      - {threads: 256, tile_lines: 64, step_cells: 64, chunk: 256, occupancy: 1, blocks_per_cu: 1, stages: 1, hold_queries: 0}
      # For a few tokens.
      - {threads: 128, tile_lines: 32, step_cells: 64, chunk: 64, occupancy: 2, blocks_per_cu: 2, stages: 2, hold_queries: 1}
      - {threads: 128, tile_lines: 32, step_cells: 32, chunk: 128, occupancy: 2, blocks_per_cu: 2, stages: 1, hold_queries: 0}
      - {threads: 128, tile_lines: 16, step_cells: 64, chunk: 64, occupancy: 2, blocks_per_cu: 2, stages: 2, hold_queries: 1}
      - {threads: 64, tile_lines: 16, step_cells: 32, chunk: 128, occupancy: 4, blocks_per_cu: 4, stages: 1, hold_queries: 0}
