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
  mmq:
    parameters:
      nwarps: [4, 8]
      tile_rows: [64, 128]
      tile_columns: [16, 32, 48, 64, 96, 128]
    constraints:
      # With matrix instructions, a wave covers 16 rows.
      - tile_rows == 16 * nwarps
      - stream_k <= occupancy
      - min(columns, 64) / 2 <= tile_columns <= max(2 * columns, 16)
    first:
      # Upstream, with and without stream-k.
      - {nwarps: 8, tile_rows: 128, tile_columns: 64, occupancy: 1, stream_k: 1, fuse_gate: 0}
      - {nwarps: 8, tile_rows: 128, tile_columns: 32, occupancy: 1, stream_k: 1, fuse_gate: 0}
      - {nwarps: 8, tile_rows: 128, tile_columns: 64, occupancy: 1, stream_k: 0, fuse_gate: 0}
      - {nwarps: 4, tile_rows: 64, tile_columns: 64, occupancy: 2, stream_k: 0, fuse_gate: 0}
