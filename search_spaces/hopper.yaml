extends: turing
architectures:
  sm_90:
    warp_size: 32
    limits: {waves: 16, registers: 512, register_granule: 8, blocks: 32, shared_kb: 228, block_shared_kb: 48, shared_granule: 128, reserved_shared_bytes: 1024}
solvers:
  mmvq:
    # From here on a kernel can start, and prefetch, while the one ahead of it still runs.
    parameters:
      prefetch: [0, 1, 2, 4]
      early_launch: [0, 1]
    first:
      - {nwarps: 4, threads_per_row: 128, rows_per_thread: 2, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 1, inline_quantize: 0, early_launch: 1}
      - {nwarps: 4, threads_per_row: 64, rows_per_thread: 4, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 1, inline_quantize: 0, early_launch: 1}
      - {nwarps: 4, threads_per_row: 64, rows_per_thread: 2, slices: 1, unroll: 2, split_k: 1, blocks_per_cu: 0, prefetch: 1, inline_quantize: 0, early_launch: 0}
      - {nwarps: 8, threads_per_row: 32, rows_per_thread: 2, slices: 2, unroll: 2, split_k: 1, blocks_per_cu: 2, prefetch: 2, inline_quantize: 1, early_launch: 1}
      - {nwarps: 16, threads_per_row: 32, rows_per_thread: 2, slices: 2, unroll: 1, split_k: 1, blocks_per_cu: 1, prefetch: 1, inline_quantize: 1, early_launch: 1}
      - {nwarps: 16, threads_per_row: 64, rows_per_thread: 2, slices: 4, unroll: 1, split_k: 1, blocks_per_cu: 2, prefetch: 2, inline_quantize: 1, early_launch: 1}
      - {nwarps: 32, threads_per_row: 64, rows_per_thread: 2, slices: 1, unroll: 2, split_k: 1, blocks_per_cu: 1, prefetch: 1, inline_quantize: 1, early_launch: 1}
