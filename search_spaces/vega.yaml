extends: rdna2
architectures:
  # Instinct MI50 and MI60, and Radeon VII.
  gfx906:
    warp_size: 64
    limits: {waves: 10, registers: 256, register_granule: 4, scalar_registers: 800, blocks: 16, shared_kb: 64, block_shared_kb: 64, blocks_are_barriers: true}
solvers:
  mmvq:
    parameters:
      nwarps: [1, 2, 4, 8, 16]
    first:
      # Upstream, for long and for short rows.
      - {nwarps: 2, threads_per_row: 128, rows_per_thread: 1, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
      - {nwarps: 2, threads_per_row: 128, rows_per_thread: 2, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
      # Within one wave a row's sum needs no barrier.
      - {nwarps: 1, threads_per_row: 64, rows_per_thread: 1, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
      - {nwarps: 4, threads_per_row: 32, rows_per_thread: 2, slices: 2, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
  mmq:
    parameters:
      tile_rows: [64, 128]
    first:
      # Upstream, by type and batch.
      - {nwarps: 8, tile_rows: 128, tile_columns: 64, occupancy: 2, stream_k: 0, fuse_gate: 0}
      - {nwarps: 4, tile_rows: 128, tile_columns: 64, occupancy: 2, stream_k: 1, fuse_gate: 0}
      - {nwarps: 4, tile_rows: 64, tile_columns: 64, occupancy: 2, stream_k: 0, fuse_gate: 0}
      - {nwarps: 4, tile_rows: 64, tile_columns: 32, occupancy: 2, stream_k: 1, fuse_gate: 0}
