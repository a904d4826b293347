# A test has few trials, so they begin with configs that gain on lavapipe.
extends: vulkan_generic
solvers:
  matvec:
    first:
      - {tile_rows: 12, subgroups: 2, subgroup_size: 8, integer: 0}
      - {tile_rows: 8, subgroups: 2, subgroup_size: 8, integer: 0}
  scalar_attention:
    first:
      - {tile_rows: 2, tile_cells: 128, subgroups: 4, subgroup_size: 8, split_rows: 0, head_lanes: 4, staging: 0, padding_kb: 0, blocks_per_cu: 4}
