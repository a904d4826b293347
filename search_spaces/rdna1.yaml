extends: rdna2
architectures:
  gfx1011:
    warp_size: 32
    limits: &limits {waves: 20, registers: 1024, register_granule: 8, blocks: 32, shared_kb: 128, block_shared_kb: 64, blocks_are_barriers: true}
  gfx1012:
    warp_size: 32
    limits: *limits
  gfx1010:
    warp_size: 32
    limits: *limits
solvers:
  mmvq:
    first:
      # Upstream: one warp, with two rows for the types of fewest bits.
      - {nwarps: 1, threads_per_row: 32, rows_per_thread: 1, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
      - {nwarps: 1, threads_per_row: 32, rows_per_thread: 2, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
      - {nwarps: 4, threads_per_row: 128, rows_per_thread: 1, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
      # Several rows to a block, which upstream does not try here.
      - {nwarps: 4, threads_per_row: 32, rows_per_thread: 2, slices: 2, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
  fattn_tile:
    first:
      # RDNA2's spill here, without its dot product of halves. So a thread has fewer lines.
      - {threads: 512, tile_lines: 32, step_cells: 32, chunk: 64, occupancy: 2, blocks_per_cu: 4}
      - {threads: 512, tile_lines: 32, step_cells: 64, chunk: 64, occupancy: 2, blocks_per_cu: 4}
      - {threads: 256, tile_lines: 32, step_cells: 32, chunk: 64, occupancy: 2, blocks_per_cu: 4}
      - {threads: 256, tile_lines: 16, step_cells: 32, chunk: 64, occupancy: 4, blocks_per_cu: 16}
