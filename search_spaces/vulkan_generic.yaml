# Any Vulkan device. Its own limits take the place of those under `device`, and cut the space down to what it can run.
backend: vulkan
also_for: [vega, rdna1, cdna]
device: {min_subgroup: 32, max_subgroup: 64, max_threads: 1024, max_subgroups: 32, workgroup_bytes: 32768, integer_dot: 1, matrices_version: 1, matrix_attention: 1}
architectures:
  vulkan_software: {warp_size: 8}
  # Vulkan does not tell the size of a cache, so each family has that of its largest card.
  vulkan_other: {warp_size: 32, cache_mb: 64}
# A short run may have time for only one config, which is the first solver's.
solvers:
  own_matvec:
    when: integer_dot
    trials: 24
    parameters:
      threads: [64, 128, 256]
      lanes: [4, 8, 16, 32, 64, 128, 256]
      thread_rows: [1, 2, 4, 8]
      subgroup_size: [8, 16, 32, 64]
      quantizes: [0, 1]
    constraints:
      - &subgroup min_subgroup <= subgroup_size <= max_subgroup
      - lanes <= threads <= min(max_threads, max_subgroups * subgroup_size)
      # A lane takes 32 weights at a time, and up to 16 times.
      - k // 512 <= lanes <= max(k // 32, 4)
      # A thread's sums meet the others' in shared memory, where the quantized input is too.
      - thread_rows * (1 if experts else batch) <= 32
      - (1 if experts else batch) * (4 * thread_rows * (threads + threads // lanes) + quantizes * 3 * k // 2) <= workgroup_bytes
      # Each workgroup quantizes all of the input.
      - quantizes == 0 or experts or batch <= 2 * thread_rows * threads // lanes
  own_coopmat:
    when: matrices_version > 0 and (batch > 4 or not integer_dot)
    trials: 48
    parameters:
      tile_rows: [16, 32, 64, 128, 256]
      tile_columns: [16, 32, 64, 128, 256]
      warp_rows: [16, 32, 64]
      warp_columns: [16, 32, 64]
      subgroup_size: [8, 16, 32, 64]
      split_k: [1, 2, 4]
      tile_k: [32, 64, 128, 256]
      k_groups: [1, 2, 4, 8]
      look_ahead: [1, 2]
      buffers: [1, 2]
      unpack_ahead: [0, 1]
      direct_store: [0, 1]
    constraints:
      - *subgroup
      - &nested warp_rows <= tile_rows and warp_columns <= tile_columns
      - k % tile_k == 0 and tile_k >= 16 * k_groups
      - 4 <= (tile_rows // warp_rows) * (tile_columns // warp_columns) * k_groups <= min(8, max_subgroups, max_threads // subgroup_size)
      # The weights that a subgroup unpacks in a step, and holds in registers for the next ones.
      - 512 <= tile_k * warp_rows * warp_columns // (tile_columns * k_groups) <= 4096 // look_ahead
      # A wide tile has enough subgroups without sharing out k. A narrow one gives each all of its columns.
      - k_groups == 1 or tile_rows * tile_columns <= 4096
      - warp_columns >= min(tile_columns, 32) and (warp_rows >= 32 or tile_columns <= 32)
      - warp_rows * warp_columns // subgroup_size <= 128
      # A second buffer saves the same barrier.
      - unpack_ahead == 0 or buffers == 1
      - direct_store == 0 or (k_groups == 1 and experts == 0)
      - buffers * (tile_rows + tile_columns) * (2 * tile_k + 16) <= workgroup_bytes
      - k_groups * (tile_columns // warp_columns) * 64 * (tile_rows + 4) <= workgroup_bytes
      - min(columns, 256) // 4 <= tile_columns < max((4 if experts else 2) * columns, 32)
      - split_k == 1 or (experts == 0 and k >= 1024 * split_k and rows * batch <= 2 * tile_rows * tile_columns * compute_units)
      # A split starts at a multiple of 256, and the last must have something left.
      - &last_split (k + 256 * split_k - 1) // (256 * split_k) * 256 * (split_k - 1) < k
  matvec:
    trials: 24
    parameters:
      tile_rows: [1, 2, 3, 4, 6, 8, 12, 16]
      subgroups: [1, 2, 4, 8]
      subgroup_size: [8, 16, 32, 64]
      integer: [0, 1]
    constraints:
      - *subgroup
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
      - *nested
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
      - *last_split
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
  scalar_attention:
    # With many rows, it cannot keep up with cooperative matrices.
    when: matrix_attention == 0 or all_lines <= 32
    trials: 24
    parameters:
      tile_rows: [1, 2, 4, 8, 16, 32]
      tile_cells: [32, 64, 128]
      subgroups: [1, 2, 4, 8]
      subgroup_size: [8, 16, 32, 64]
      split_rows: [0, 1]
      head_lanes: [2, 4, 8, 16]
      staging: [0, 1]
      padding_kb: [0]
      blocks_per_cu: [2, 4, 8, 16]
    constraints:
      - *subgroup
      - 32 <= subgroups * subgroup_size <= min(max_threads, 256)
      # Every thread has a part of a head, a row and a cell.
      - head_lanes <= subgroup_size and head_size % (4 * head_lanes) == 0
      - subgroups <= tile_rows and subgroup_size <= tile_cells * head_lanes if split_rows else subgroups * subgroup_size <= tile_cells * head_lanes
      - split_rows == 0 or subgroups > 1
      # Up to 8 tokens, the rows are the heads that share their keys. Beyond, they are tokens.
      - min(group, 8) <= tile_rows < 2 * max(group, tokens) if tokens <= 8 else tile_rows >= 4
      # The sums and the logits that a thread holds.
      - tile_rows * head_size // head_lanes <= 128 * (subgroups if split_rows else 1)
      - tile_rows * tile_cells * head_lanes <= 64 * subgroups * subgroup_size
      - 1024 * padding_kb + 2 * (tile_rows + staging * tile_cells) * (head_size + 4) + 2 * tile_cells * (tile_rows + 1) + 2048 <= workgroup_bytes
      - padding_kb == 0 or blocks_per_cu == 2
      # A prompt fills the device without a split.
      - &attention_splits blocks_per_cu == 2 or tokens <= 64
  coopmat_attention:
    when: matrix_attention and matrices_version == 1 and all_lines > 1
    trials: 12
    parameters:
      tile_rows: [16, 32, 64]
      tile_cells: [16, 32, 64]
      subgroup_size: [16, 32, 64]
      staging: [0, 1]
      hold_queries: [0]
      blocks_per_cu: [2, 4, 8, 16]
    constraints:
      - *subgroup
      - (tile_rows == 64) != (tile_cells == 64) and (hold_queries == 0 or tile_rows == 16)
      - tile_rows == 16 or tile_rows < 2 * max(group, tokens)
      - tile_rows < 64 or (packed == 0 and head_size <= 256 and subgroup_size >= 32 and tokens > 8)
      - *attention_splits
  coopmat2_attention:
    when: matrices_version == 2 and all_lines > 1
    trials: 12
    parameters:
      threads: [128, 256]
      tile_rows: [32, 64, 128]
      tile_cells: [32, 64, 128]
      blocks_per_cu: [2, 4, 8, 16]
    constraints:
      - head_size % (threads // 8) == 0 and tile_rows < max(2 * tokens, 64)
      - tile_rows * (head_size + tile_cells) <= 160 * threads or tile_rows == tile_cells == 32
      - *attention_splits
