extends: vulkan_generic
also_for: [pascal, volta, turing, ampere, ada, hopper, blackwell]
device: {max_subgroup: 32, workgroup_bytes: 49152, matrices_version: 2}
architectures:
  vulkan_nvidia: {warp_size: 32, cache_mb: 128}
solvers:
  matvec:
    # Beyond, stock's cooperative matrices are faster.
    when: batch <= 8 or experts or matrices_version == 0
    trials: 12
    # With 16 rows it takes two to nine times as long as stock.
    parameters: {tile_rows: [1, 2, 3, 4, 6, 8]}
    first:
      - {tile_rows: 2, subgroups: 4, subgroup_size: 32, integer: 1}
      - {tile_rows: 1, subgroups: 4, subgroup_size: 32, integer: 0}
  own_matvec:
    first:
      - {threads: 128, lanes: 64, thread_rows: 4, subgroup_size: 32, quantizes: 0}
      - {threads: 128, lanes: 16, thread_rows: 2, subgroup_size: 32, quantizes: 1}
      - {threads: 256, lanes: 64, thread_rows: 4, subgroup_size: 32, quantizes: 1}
      - {threads: 128, lanes: 32, thread_rows: 2, subgroup_size: 32, quantizes: 0}
      - {threads: 256, lanes: 64, thread_rows: 2, subgroup_size: 32, quantizes: 1}
      - {threads: 128, lanes: 8, thread_rows: 8, subgroup_size: 32, quantizes: 1}
  # Where there are matrices, a typical config takes over three times as long as stock, and none leads.
  tiles: {when: matrices_version == 0}
  coopmat:
    when: matrices_version == 1 and batch > 4
    trials: 24
    first:
      - {tile_rows: 128, tile_columns: 128, warp_rows: 64, warp_columns: 64, subgroup_size: 32, split_k: 1, narrow_input: 1}
      - {tile_rows: 32, tile_columns: 16, warp_rows: 16, warp_columns: 16, subgroup_size: 32, split_k: 1, narrow_input: 1}
  own_coopmat:
    first:
      # Prompts. Q6_K gains nothing from unpacking ahead. The last three are for few rows.
      - &prompt {tile_rows: 128, tile_columns: 128, warp_rows: 64, warp_columns: 64, subgroup_size: 32, split_k: 1, tile_k: 64, k_groups: 1, look_ahead: 1, buffers: 1, unpack_ahead: 1, direct_store: 1}
      - {<<: *prompt, split_k: 2}
      - {<<: *prompt, split_k: 2, unpack_ahead: 0}
      - {<<: *prompt, unpack_ahead: 0}
      - {<<: *prompt, tile_rows: 64, warp_rows: 32, warp_columns: 32, split_k: 4, unpack_ahead: 0}
      - {<<: *prompt, split_k: 4}
      - {tile_rows: 64, tile_columns: 64, warp_rows: 32, warp_columns: 32, subgroup_size: 32, split_k: 4, tile_k: 128, k_groups: 2, look_ahead: 1, buffers: 1, unpack_ahead: 0, direct_store: 0}
      # A few tokens.
      - {tile_rows: 64, tile_columns: 32, warp_rows: 64, warp_columns: 32, subgroup_size: 32, split_k: 4, tile_k: 64, k_groups: 4, look_ahead: 1, buffers: 2, unpack_ahead: 0, direct_store: 0}
      - {tile_rows: 64, tile_columns: 16, warp_rows: 64, warp_columns: 16, subgroup_size: 32, split_k: 4, tile_k: 256, k_groups: 4, look_ahead: 1, buffers: 1, unpack_ahead: 0, direct_store: 0}
      - {tile_rows: 32, tile_columns: 16, warp_rows: 32, warp_columns: 16, subgroup_size: 32, split_k: 4, tile_k: 256, k_groups: 8, look_ahead: 1, buffers: 1, unpack_ahead: 0, direct_store: 0}
      - {tile_rows: 128, tile_columns: 32, warp_rows: 32, warp_columns: 32, subgroup_size: 32, split_k: 4, tile_k: 128, k_groups: 2, look_ahead: 1, buffers: 1, unpack_ahead: 0, direct_store: 0}
      # Experts and short rows.
      - {tile_rows: 64, tile_columns: 32, warp_rows: 32, warp_columns: 32, subgroup_size: 32, split_k: 1, tile_k: 64, k_groups: 2, look_ahead: 1, buffers: 1, unpack_ahead: 0, direct_store: 0}
      - {tile_rows: 64, tile_columns: 16, warp_rows: 64, warp_columns: 16, subgroup_size: 32, split_k: 1, tile_k: 256, k_groups: 8, look_ahead: 1, buffers: 1, unpack_ahead: 0, direct_store: 0}
      - {tile_rows: 256, tile_columns: 16, warp_rows: 64, warp_columns: 16, subgroup_size: 32, split_k: 1, tile_k: 64, k_groups: 2, look_ahead: 1, buffers: 1, unpack_ahead: 0, direct_store: 0}
  coopmat2:
    when: matrices_version == 2 and batch > 4
    first:
      # Upstream's tiles, whose sums are float32 here.
      - {threads: 256, tile_rows: 128, tile_columns: 128, tile_k: 64, narrow_tails: 1, split_k: 1}
      - {threads: 256, tile_rows: 128, tile_columns: 64, tile_k: 64, narrow_tails: 0, split_k: 1}
      - {threads: 128, tile_rows: 32, tile_columns: 16, tile_k: 64, narrow_tails: 0, split_k: 1}
  coopmat_attention:
    parameters: {tile_rows: [16, 64]}
    first:
      # For prompts. With heads of 256 it is nearly seven times as fast as stock.
      - {tile_rows: 64, tile_cells: 16, subgroup_size: 32, staging: 1, hold_queries: 0, blocks_per_cu: 2}
      - {tile_rows: 16, tile_cells: 64, subgroup_size: 32, staging: 0, hold_queries: 0, blocks_per_cu: 8}
  scalar_attention:
    first:
      - {tile_rows: 4, tile_cells: 32, subgroups: 2, subgroup_size: 32, split_rows: 1, head_lanes: 16, staging: 0, padding_kb: 0, blocks_per_cu: 4}
      - {tile_rows: 8, tile_cells: 32, subgroups: 2, subgroup_size: 32, split_rows: 1, head_lanes: 16, staging: 0, padding_kb: 0, blocks_per_cu: 4}
      - {tile_rows: 4, tile_cells: 32, subgroups: 1, subgroup_size: 32, split_rows: 0, head_lanes: 4, staging: 1, padding_kb: 0, blocks_per_cu: 8}
  coopmat2_attention:
    first:
      - {threads: 128, tile_rows: 32, tile_cells: 32, blocks_per_cu: 8}
      - {threads: 256, tile_rows: 32, tile_cells: 32, blocks_per_cu: 2}
