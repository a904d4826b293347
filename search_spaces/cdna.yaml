extends: rdna2
architectures:
  gfx908:
    warp_size: 64
    limits: {waves: 10, registers: 256, register_granule: 4, scalar_registers: 800, blocks: 16, shared_kb: 64, block_shared_kb: 64, blocks_are_barriers: true, separate_accumulators: true}
  gfx90a:
    warp_size: 64
    limits: &limits {waves: 8, registers: 512, register_granule: 8, scalar_registers: 800, blocks: 16, shared_kb: 64, block_shared_kb: 64, blocks_are_barriers: true}
  gfx950:
    warp_size: 64
    cache_mb: 256
    limits: {waves: 8, registers: 512, register_granule: 8, scalar_registers: 800, blocks: 16, shared_kb: 160, block_shared_kb: 160, blocks_are_barriers: true}
  gfx942:
    warp_size: 64
    cache_mb: 256
    limits: *limits
solvers:
  mmvq:
    parameters:
      nwarps: [1, 2, 4, 8, 16]
    first:
      # Upstream, for long and for short rows.
      - {nwarps: 2, threads_per_row: 128, rows_per_thread: 1, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
      - {nwarps: 2, threads_per_row: 128, rows_per_thread: 2, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
      - {nwarps: 1, threads_per_row: 64, rows_per_thread: 1, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
      # Several rows to a block, which upstream does not try here.
      - {nwarps: 4, threads_per_row: 64, rows_per_thread: 2, slices: 2, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
