extends: rdna2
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
