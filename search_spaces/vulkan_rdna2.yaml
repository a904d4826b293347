extends: vulkan_generic
also_for: [rdna2]
device: {workgroup_bytes: 65536, matrices_version: 0, matrix_attention: 0}
architectures:
  vulkan_rdna2: {warp_size: 32, cache_mb: 128}
solvers:
  matvec:
    first:
      - {tile_rows: 4, subgroups: 1, subgroup_size: 64, integer: 1}
      - {tile_rows: 2, subgroups: 1, subgroup_size: 32, integer: 1}
      - {tile_rows: 4, subgroups: 1, subgroup_size: 32, integer: 0}
  own_matvec:
    first:
      - {threads: 128, lanes: 32, thread_rows: 2, subgroup_size: 32, quantizes: 0}
      - {threads: 64, lanes: 64, thread_rows: 4, subgroup_size: 64, quantizes: 0}
      - {threads: 256, lanes: 16, thread_rows: 2, subgroup_size: 32, quantizes: 1}
  tiles:
    first:
      # Upstream's medium tile, and narrower ones for few tokens.
      - {tile_rows: 64, tile_columns: 64, warp_rows: 32, warp_columns: 32, subgroup_size: 32, row_steps: 1, thread_rows: 2, thread_columns: 2, split_k: 1, integer: 1}
      - {tile_rows: 128, tile_columns: 64, warp_rows: 32, warp_columns: 32, subgroup_size: 32, row_steps: 1, thread_rows: 4, thread_columns: 2, split_k: 1, integer: 1}
      - {tile_rows: 64, tile_columns: 16, warp_rows: 32, warp_columns: 16, subgroup_size: 32, row_steps: 1, thread_rows: 2, thread_columns: 2, split_k: 1, integer: 1}
  scalar_attention:
    # Upstream finds that too many subgroups at once crowd each other out of the cache.
    parameters: {padding_kb: [0, 14, 28]}
    first:
      # Upstream's tiles for generation with more splits, and for a prompt in both wave sizes.
      - {tile_rows: 4, tile_cells: 32, subgroups: 4, subgroup_size: 64, split_rows: 1, head_lanes: 8, staging: 0, padding_kb: 0, blocks_per_cu: 4}
      - {tile_rows: 8, tile_cells: 32, subgroups: 4, subgroup_size: 32, split_rows: 1, head_lanes: 8, staging: 0, padding_kb: 0, blocks_per_cu: 4}
      - {tile_rows: 8, tile_cells: 32, subgroups: 4, subgroup_size: 32, split_rows: 0, head_lanes: 8, staging: 0, padding_kb: 28, blocks_per_cu: 2}
      - {tile_rows: 16, tile_cells: 32, subgroups: 4, subgroup_size: 64, split_rows: 1, head_lanes: 8, staging: 0, padding_kb: 14, blocks_per_cu: 2}
  coopmat2: none
  coopmat2_attention: none
