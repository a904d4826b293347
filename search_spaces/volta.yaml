# Its tensor cores have other shapes than Turing's, which neither MMQ nor the mma solver uses.
extends: pascal
architectures:
  sm_70:
    warp_size: 32
    limits: {waves: 16, registers: 512, register_granule: 8, blocks: 32, shared_kb: 96, block_shared_kb: 48, shared_opt_in: true, shared_granule: 256}
solvers:
  mmq:
    first:
      # Upstream, then half its tile height.
      - {nwarps: 8, tile_rows: 128, tile_columns: 64, occupancy: 1, stream_k: 1, fuse_gate: 0}
      - {nwarps: 8, tile_rows: 128, tile_columns: 32, occupancy: 1, stream_k: 1, fuse_gate: 0}
      - {nwarps: 8, tile_rows: 64, tile_columns: 64, occupancy: 2, stream_k: 0, fuse_gate: 0}
      - {nwarps: 4, tile_rows: 64, tile_columns: 32, occupancy: 2, stream_k: 2, fuse_gate: 0}
  fattn_tile: {when: 8 < all_lines <= 16}
