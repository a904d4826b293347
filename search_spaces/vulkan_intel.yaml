extends: vulkan_generic
also_for: []
device: {min_subgroup: 16, max_subgroup: 32, workgroup_bytes: 49152, matrix_attention: 0}
architectures:
  vulkan_intel: {warp_size: 16, cache_mb: 24}
solvers:
  matvec:
    first:
      - {tile_rows: 4, subgroups: 1, subgroup_size: 16, integer: 1}
      - {tile_rows: 4, subgroups: 4, subgroup_size: 16, integer: 0}
  own_matvec:
    first:
      - {threads: 128, lanes: 32, thread_rows: 2, subgroup_size: 16, quantizes: 0}
      - {threads: 128, lanes: 16, thread_rows: 2, subgroup_size: 16, quantizes: 1}
  own_coopmat:
    first:
      - {tile_rows: 64, tile_columns: 128, warp_rows: 32, warp_columns: 32, subgroup_size: 16, split_k: 1, tile_k: 64, k_groups: 1, look_ahead: 1, buffers: 1, unpack_ahead: 0, direct_store: 0}
      - {tile_rows: 64, tile_columns: 16, warp_rows: 32, warp_columns: 16, subgroup_size: 16, split_k: 1, tile_k: 64, k_groups: 2, look_ahead: 1, buffers: 1, unpack_ahead: 0, direct_store: 0}
  coopmat:
    first:
      - {tile_rows: 128, tile_columns: 128, warp_rows: 32, warp_columns: 32, subgroup_size: 16, split_k: 1, narrow_input: 1}
  coopmat2: none
  coopmat_attention: none
  coopmat2_attention: none
