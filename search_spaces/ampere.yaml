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
      - 4 <= warps_m * warps_n * blocks_per_cu <= 16
    first: []
