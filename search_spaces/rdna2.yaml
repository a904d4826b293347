extends: turing
backend: hip
# cache_mb covers the largest Infinity Cache on any card with that id. The runtime reports only L2.
# The sizes are from ROCm's "AMD GPU specifications", which lists neither gfx1034 nor some APUs.
architectures:
  gfx1031:
    warp_size: 32
    cache_mb: 96
    limits: &limits {waves: 16, registers: 1024, register_granule: 16, blocks: 32, shared_kb: 128, block_shared_kb: 64, blocks_are_barriers: true}
  gfx1032:
    warp_size: 32
    cache_mb: 32
    limits: *limits
  gfx1033:
    warp_size: 32
    limits: *limits
  gfx1034:
    warp_size: 32
    cache_mb: 32
    limits: *limits
  gfx1035:
    warp_size: 32
    limits: *limits
  gfx1036:
    warp_size: 32
    limits: *limits
  gfx1030:
    warp_size: 32
    cache_mb: 128
    limits: *limits
solvers:
  mmvq:
    # The kernel has none of these on AMD GPUs.
    parameters:
      prefetch: [0]
      early_launch: [0]
    in_model: none
    first:
      # Upstream.
      - {nwarps: 1, threads_per_row: 32, rows_per_thread: 1, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
      - {nwarps: 2, threads_per_row: 64, rows_per_thread: 1, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
      # Several rows to a block, which upstream does not try here.
      - {nwarps: 4, threads_per_row: 32, rows_per_thread: 2, slices: 2, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
  buffered: none
  # There are no matrix instructions.
  mma: none
  flash: none
  fattn_mma: none
  mmq:
    trials: 32
    parameters:
      nwarps: [4, 8]
      tile_rows: [32, 64, 128]
      tile_columns: [8, 16, 24, 32, 48, 64, 96, 128]
      occupancy: [1, 2, 4]
      stream_k: [0, 1, 2]
      fuse_gate: [0]
    constraints:
      # Without matrix instructions each thread keeps its sums in registers, and the warps share the columns.
      - tile_columns % nwarps == 0 and tile_rows * tile_columns <= 64 * nwarps * warp_size
      # Tiles are loaded four or eight rows to a warp.
      - tile_rows >= 16 * nwarps
      - stream_k <= occupancy
      - min(columns, 64) / 2 <= tile_columns <= max(2 * columns, 16)
    first:
      # Upstream, then half its tile height.
      - {nwarps: 8, tile_rows: 128, tile_columns: 64, occupancy: 2, stream_k: 0, fuse_gate: 0}
      - {nwarps: 8, tile_rows: 128, tile_columns: 32, occupancy: 2, stream_k: 0, fuse_gate: 0}
      - {nwarps: 4, tile_rows: 64, tile_columns: 64, occupancy: 2, stream_k: 0, fuse_gate: 0}
      - {nwarps: 4, tile_rows: 64, tile_columns: 32, occupancy: 2, stream_k: 0, fuse_gate: 0}
  fattn_tile:
    trials: 24
    when: all_lines > 8
    parameters:
      threads: [128, 256, 512]
      tile_lines: [16, 32, 64]
      step_cells: [32, 64, 128]
      chunk: [64, 128, 256]
      occupancy: [1, 2, 3, 4, 6]
      blocks_per_cu: [0, 2, 4, 8, 16]
    constraints:
      - min(all_lines, 32) <= tile_lines <= max(2 * all_lines - 1, 16) and chunk <= head_size
      # Each thread keeps its sums in registers.
      - tile_lines * (head_size + 2 * step_cells) <= 128 * threads and threads * occupancy <= 1024
      - 2 * (tile_lines * (head_size + step_cells) + step_cells * (chunk + 8)) <= 64 * 1024
    first:
      # Near upstream's, for heads up to 128, of 256 and of 512.
      - {threads: 256, tile_lines: 64, step_cells: 64, chunk: 64, occupancy: 3, blocks_per_cu: 8}
      - {threads: 256, tile_lines: 32, step_cells: 64, chunk: 128, occupancy: 3, blocks_per_cu: 8}
      - {threads: 256, tile_lines: 32, step_cells: 64, chunk: 64, occupancy: 2, blocks_per_cu: 4}
      # For a few tokens.
      - {threads: 256, tile_lines: 16, step_cells: 32, chunk: 64, occupancy: 4, blocks_per_cu: 16}
      - {threads: 128, tile_lines: 16, step_cells: 64, chunk: 64, occupancy: 4, blocks_per_cu: 8}
