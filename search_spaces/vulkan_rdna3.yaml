extends: vulkan_rdna2
also_for: [rdna3, rdna3_5]
device: {matrices_version: 1, matrix_attention: 1}
architectures:
  vulkan_rdna3: {warp_size: 32, cache_mb: 96}
solvers:
  tiles:
    first:
      - {tile_rows: 64, tile_columns: 16, warp_rows: 32, warp_columns: 16, subgroup_size: 32, row_steps: 1, thread_rows: 2, thread_columns: 2, split_k: 1, integer: 1}
  own_coopmat:
    # Stock multiplies the dense matrices as integers, and the hook would decline it.
    when: matrices_version > 0 and experts
    first:
      - {tile_rows: 128, tile_columns: 128, warp_rows: 32, warp_columns: 64, subgroup_size: 32, split_k: 1, tile_k: 64, k_groups: 1, look_ahead: 1, buffers: 1, unpack_ahead: 0, direct_store: 0}
      - {tile_rows: 64, tile_columns: 32, warp_rows: 32, warp_columns: 32, subgroup_size: 32, split_k: 1, tile_k: 64, k_groups: 2, look_ahead: 1, buffers: 1, unpack_ahead: 0, direct_store: 0}
      - {tile_rows: 64, tile_columns: 16, warp_rows: 32, warp_columns: 16, subgroup_size: 32, split_k: 1, tile_k: 64, k_groups: 2, look_ahead: 1, buffers: 1, unpack_ahead: 0, direct_store: 0}
  coopmat_attention:
    parameters: {hold_queries: [0, 1]}
  coopmat:
    first:
      # Upstream's large tile in both wave sizes, its medium one, and one for few tokens.
      - {tile_rows: 128, tile_columns: 128, warp_rows: 64, warp_columns: 64, subgroup_size: 64, split_k: 1, narrow_input: 1}
      - {tile_rows: 128, tile_columns: 128, warp_rows: 32, warp_columns: 64, subgroup_size: 32, split_k: 1, narrow_input: 1}
      - {tile_rows: 64, tile_columns: 64, warp_rows: 32, warp_columns: 32, subgroup_size: 32, split_k: 1, narrow_input: 1}
      - {tile_rows: 32, tile_columns: 16, warp_rows: 16, warp_columns: 16, subgroup_size: 32, split_k: 1, narrow_input: 0}
