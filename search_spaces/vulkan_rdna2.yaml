extends: vulkan_generic
also_for: [rdna2]
device: {workgroup_bytes: 65536, matrices_version: 0}
architectures:
  vulkan_rdna2: {warp_size: 32, cache_mb: 128}
solvers:
  matvec:
    first:
      - {tile_rows: 4, subgroups: 1, subgroup_size: 64, integer: 1}
      - {tile_rows: 2, subgroups: 1, subgroup_size: 32, integer: 1}
      - {tile_rows: 4, subgroups: 1, subgroup_size: 32, integer: 0}
  tiles:
    first:
      # Upstream's medium tile, and narrower ones for few tokens.
      - {tile_rows: 64, tile_columns: 64, warp_rows: 32, warp_columns: 32, subgroup_size: 32, row_steps: 1, thread_rows: 2, thread_columns: 2, split_k: 1, integer: 1}
      - {tile_rows: 128, tile_columns: 64, warp_rows: 32, warp_columns: 32, subgroup_size: 32, row_steps: 1, thread_rows: 4, thread_columns: 2, split_k: 1, integer: 1}
      - {tile_rows: 64, tile_columns: 16, warp_rows: 32, warp_columns: 16, subgroup_size: 32, row_steps: 1, thread_rows: 2, thread_columns: 2, split_k: 1, integer: 1}
  coopmat2: none
