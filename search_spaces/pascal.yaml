extends: turing
architectures:
  sm_60:
    warp_size: 32
    limits: {waves: 16, registers: 512, register_granule: 8, blocks: 32, shared_kb: 64, block_shared_kb: 48, shared_granule: 256}
  sm_61:
    warp_size: 32
    limits: {waves: 16, registers: 512, register_granule: 8, blocks: 32, shared_kb: 96, block_shared_kb: 48, shared_granule: 256}
solvers:
  buffered: none
  # There are no matrix instructions.
  mma: none
  flash: none
  fattn_mma: none
  mmq:
    trials: 12
    parameters:
      nwarps: [4, 8]
      tile_rows: [64, 128]
      tile_columns: [8, 16, 24, 32, 48, 64]
      occupancy: [1, 2, 4]
      stream_k: [0, 1, 2]
      fuse_gate: [0]
    constraints:
      # Each thread keeps its sums in registers, and the warps share the columns.
      - tile_columns % nwarps == 0 and tile_rows * tile_columns <= 64 * nwarps * warp_size
      # Tiles are loaded up to eight rows to a warp.
      - tile_rows >= 8 * nwarps
      - stream_k <= occupancy and occupancy * nwarps <= 16
      - min(columns, 64) / 2 <= tile_columns <= max(2 * columns, 16)
    first:
      # Upstream, then with half the warps.
      - {nwarps: 8, tile_rows: 64, tile_columns: 64, occupancy: 2, stream_k: 0, fuse_gate: 0}
      - {nwarps: 8, tile_rows: 64, tile_columns: 32, occupancy: 2, stream_k: 0, fuse_gate: 0}
      - {nwarps: 4, tile_rows: 64, tile_columns: 64, occupancy: 2, stream_k: 0, fuse_gate: 0}
      - {nwarps: 4, tile_rows: 64, tile_columns: 32, occupancy: 2, stream_k: 0, fuse_gate: 0}
  fattn_tile:
    trials: 12
    when: all_lines > 8
    parameters:
      threads: [128, 256, 512]
      tile_lines: [16, 32]
      step_cells: [32, 64, 128]
      chunk: [64, 128, 256]
      occupancy: [1, 2, 3, 4, 6]
      blocks_per_cu: [0, 2, 4, 8, 16]
    constraints:
      - min(all_lines, 16) <= tile_lines <= max(2 * all_lines - 1, 16) and chunk <= head_size
      # Each thread keeps its sums in registers.
      - tile_lines * (head_size + 2 * step_cells) <= 128 * threads and threads * occupancy <= 1024
      - 4 * (tile_lines * (head_size + step_cells) + step_cells * (chunk + 4)) <= 48 * 1024
    first:
      - {threads: 256, tile_lines: 32, step_cells: 64, chunk: 64, occupancy: 2, blocks_per_cu: 4}
      - {threads: 256, tile_lines: 32, step_cells: 32, chunk: 64, occupancy: 2, blocks_per_cu: 4}
      - {threads: 128, tile_lines: 16, step_cells: 32, chunk: 64, occupancy: 3, blocks_per_cu: 8}
      - {threads: 256, tile_lines: 16, step_cells: 32, chunk: 64, occupancy: 2, blocks_per_cu: 4}
