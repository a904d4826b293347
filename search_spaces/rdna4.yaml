extends: rdna3
architectures:
  gfx1200:
    warp_size: 32
    cache_mb: 32
    limits: &limits {waves: 16, registers: 1536, register_granule: 24, blocks: 32, shared_kb: 128, block_shared_kb: 64, blocks_are_barriers: true}
  gfx1201:
    warp_size: 32
    cache_mb: 64
    limits: *limits
solvers:
  mmvq:
    first:
      # Upstream: eight warps for the simple types (llama.cpp pull request 19478), one for the rest, MXFP4 and NVFP4 too.
      - {nwarps: 8, threads_per_row: 256, rows_per_thread: 1, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
      - {nwarps: 1, threads_per_row: 32, rows_per_thread: 1, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
      # Two warps are reported best for NVFP4, and three for Q4_K (24386). A row takes a power of two here.
      - {nwarps: 2, threads_per_row: 64, rows_per_thread: 1, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
      - {nwarps: 4, threads_per_row: 128, rows_per_thread: 1, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
      # Several rows to a block, which upstream does not try here.
      - {nwarps: 4, threads_per_row: 32, rows_per_thread: 2, slices: 2, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
  mmq:
    first:
      - {nwarps: 8, tile_rows: 128, tile_columns: 128, occupancy: 2, stream_k: 0, fuse_gate: 0}
      - {nwarps: 4, tile_rows: 64, tile_columns: 64, occupancy: 2, stream_k: 0, fuse_gate: 0}
      - {nwarps: 4, tile_rows: 64, tile_columns: 32, occupancy: 2, stream_k: 0, fuse_gate: 0}
      - {nwarps: 4, tile_rows: 64, tile_columns: 128, occupancy: 2, stream_k: 0, fuse_gate: 0}
  mma:
    # The upper half of a wave no longer repeats the lower, so twice the columns fit in the registers.
    parameters:
      tile_columns: [8, 16, 32]
