backend: cpu
architectures:
  cpu: {warp_size: 1, cache_mb: 32}
solvers:
  rows:
    trials: 24
    parameters:
      mapping: [0, 1, 2]
      chunk_rows: [4, 16, 64, 256]
      tile_columns: [1, 4, 16, 64]
      tile_k: [0, 1024, 4096]
      prefetch_rows: [0, 1, 2, 4, 8]
      private_input: [0, 1]
    constraints:
      - tile_k < k
      - (tile_columns == 1) == (columns == 1)
      - private_input == 0 or batch <= 8
      - chunk_rows == 4 or chunk_rows * compute_units <= rows
    first:
      - {mapping: 2, chunk_rows: 64, tile_columns: 1, tile_k: 0, prefetch_rows: 2, private_input: 0}
      - {mapping: 0, chunk_rows: 16, tile_columns: 1, tile_k: 0, prefetch_rows: 4, private_input: 1}
      - {mapping: 2, chunk_rows: 16, tile_columns: 16, tile_k: 0, prefetch_rows: 0, private_input: 0}
  repacked:
    trials: 24
    parameters:
      mapping: [0, 1, 2]
      chunk_rows: [16, 32, 64, 256, 1024]
      tile_columns: [1, 4, 16, 32, 64]
      prefetch_rows: [0, 1, 4, 16]
      thread_quarters: [2, 3, 4]
    constraints:
      - (tile_columns == 1) == (batch < 4)
      - chunk_rows == 16 or chunk_rows < 2 * rows
      - thread_quarters == 4 or (compute_units >= 4 and batch < 4)
    first:
      - {mapping: 0, chunk_rows: 256, tile_columns: 1, prefetch_rows: 0, thread_quarters: 4}
      - {mapping: 2, chunk_rows: 64, tile_columns: 1, prefetch_rows: 1, thread_quarters: 4}
      - {mapping: 0, chunk_rows: 16, tile_columns: 1, prefetch_rows: 16, thread_quarters: 4}
      - {mapping: 2, chunk_rows: 256, tile_columns: 32, prefetch_rows: 0, thread_quarters: 4}
      - {mapping: 0, chunk_rows: 32, tile_columns: 64, prefetch_rows: 0, thread_quarters: 4}
  streamed:
    # From four tokens to an expert on, ggml's products for several columns do the work.
    when: columns < 4
    trials: 16
    parameters:
      mapping: [0, 2]
      chunk_rows: [64, 128, 256, 1024]
      thread_quarters: [2, 3, 4]
      streams: [1, 2, 4, 8]
      ahead_kb: [0, 1, 2, 4, 8, 16]
    constraints:
      - chunk_rows == 64 or chunk_rows < 2 * rows
      - thread_quarters == 4 or compute_units >= 4
      - streams * ahead_kb <= 16
    first:
      - {mapping: 0, chunk_rows: 256, thread_quarters: 4, streams: 1, ahead_kb: 8}
      - {mapping: 0, chunk_rows: 256, thread_quarters: 4, streams: 4, ahead_kb: 2}
      - {mapping: 2, chunk_rows: 256, thread_quarters: 4, streams: 2, ahead_kb: 4}
