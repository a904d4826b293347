extends: rdna3
architectures:
  gfx1150:
    warp_size: 32
    limits: &small {waves: 16, registers: 1024, register_granule: 16, blocks: 32, shared_kb: 128, block_shared_kb: 64, blocks_are_barriers: true}
  gfx1152:
    warp_size: 32
    limits: *small
  gfx1153:
    warp_size: 32
    limits: *small
  gfx1151:
    warp_size: 32
    cache_mb: 32
    limits: {waves: 16, registers: 1536, register_granule: 24, blocks: 32, shared_kb: 128, block_shared_kb: 64, blocks_are_barriers: true}
solvers:
  mmvq:
    first:
      # Upstream.
      - {nwarps: 1, threads_per_row: 32, rows_per_thread: 1, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
      - {nwarps: 2, threads_per_row: 64, rows_per_thread: 1, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
      # Several rows to a block, which upstream does not try here.
      - {nwarps: 4, threads_per_row: 32, rows_per_thread: 2, slices: 2, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
