# Any Vulkan device. Its own limits take the place of those under `device`, and cut the space down to what it can run.
backend: vulkan
also_for: [vega, rdna1, cdna]
device: {min_subgroup: 32, max_subgroup: 64, max_threads: 1024, max_subgroups: 32, workgroup_bytes: 32768, integer_dot: 1, matrices_version: 1}
architectures:
  vulkan_software: {warp_size: 8}
  # Vulkan does not tell the size of a cache, so each family has that of its largest card.
  vulkan_other: {warp_size: 32, cache_mb: 64}
solvers:
  matvec:
    trials: 24
    parameters:
      tile_rows: [1, 2, 3, 4, 6, 8, 12, 16]
      subgroups: [1, 2, 4, 8]
      subgroup_size: [8, 16, 32, 64]
      integer: [0, 1]
    constraints:
      - &subgroup min_subgroup <= subgroup_size <= max_subgroup
      - integer == 0 or (integer_dot and block_size > 1)
      - 16 <= subgroups * subgroup_size <= min(max_threads, max(k // 8, 64))
      # A thread has a sum for each row and column.
      - tile_rows * (1 if experts else batch) <= 64
  tiles:
    # With cooperative matrices, llama.cpp has only the integer one of the scalar shaders.
    when: matrices_version == 0 or (integer_dot and integer_tiles and columns <= 64)
    trials: 48
    parameters:
      tile_rows: [32, 64, 128]
      tile_columns: [8, 16, 32, 64, 128]
      warp_rows: [16, 32, 64]
      warp_columns: [8, 16, 32, 64]
      subgroup_size: [8, 16, 32, 64]
      row_steps: [1, 2]
      thread_rows: [2, 4]
      thread_columns: [1, 2, 4]
      split_k: [1, 2, 4, 8]
      integer: [0, 1]
    constraints:
      - *subgroup
      # Where stock multiplies integers, float16 could overflow in a model that stock serves rightly.
      - integer == integer_dot * integer_tiles
      - &nested warp_rows <= tile_rows and warp_columns <= tile_columns
      - &threads 16 <= subgroup_size * (tile_rows // warp_rows) * (tile_columns // warp_columns) <= min(max_threads, 512)
      - &subgroups (tile_rows // warp_rows) * (tile_columns // warp_columns) <= max_subgroups
      - integer or subgroup_size * (tile_rows // warp_rows) * (tile_columns // warp_columns) <= 4 * min(tile_rows, tile_columns)
      - warp_rows // (row_steps * thread_rows) <= subgroup_size
      - subgroup_size * thread_columns * row_steps * thread_rows <= warp_rows * warp_columns
      # The sums that a thread holds.
      - warp_rows * warp_columns // subgroup_size <= 128
      - (tile_rows + tile_columns) * (144 if integer and not experts else 68) <= workgroup_bytes
      - &filled tile_columns < max(4 * columns, 32)
      - &splits split_k == 1 or (experts == 0 and k >= 512 * split_k and rows * batch <= 16384 * compute_units)
      # A split starts at a multiple of 256, and the last must have something left.
      - &last_split (k + 256 * split_k - 1) // (256 * split_k) * 256 * (split_k - 1) < k
  coopmat:
    when: matrices_version == 1
    trials: 48
    parameters:
      tile_rows: [16, 32, 64, 128, 256]
      tile_columns: [16, 32, 64, 128, 256]
      warp_rows: [16, 32, 64, 128]
      warp_columns: [16, 32, 64]
      subgroup_size: [8, 16, 32, 64]
      split_k: [1, 2, 3, 4, 8]
      narrow_input: [0, 1]
    constraints:
      - *subgroup
      - *nested
      - *threads
      - *subgroups
      - subgroup_size * (tile_rows // warp_rows) * (tile_columns // warp_columns) <= 4 * min(tile_rows, tile_columns)
      - warp_rows * warp_columns // subgroup_size <= 128
      - (tile_rows + tile_columns) * 80 <= workgroup_bytes
      - *filled
      - *splits
      - *last_split
  coopmat2:
    when: matrices_version == 2
    trials: 48
    parameters:
      threads: [128, 256]
      tile_rows: [32, 64, 128, 256]
      tile_columns: [16, 32, 64, 128, 256]
      tile_k: [32, 64, 128]
      narrow_tails: [0, 1]
      split_k: [1, 2, 3, 4, 8]
    constraints:
      - threads == 128 or tile_columns >= 32
      - tile_rows <= threads <= 8 * tile_rows
      - tile_rows * tile_columns <= 128 * threads
      - tile_k <= 64 or experts == 0
      - narrow_tails == 0 or tile_columns >= 128
      - *filled
      - *splits
      - *last_split
