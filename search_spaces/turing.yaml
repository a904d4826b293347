backend: cuda
architectures:
  sm_75:
    warp_size: 32
    limits: {waves: 8, registers: 512, register_granule: 8, blocks: 16, shared_kb: 64, block_shared_kb: 48, shared_granule: 256}
solvers:
  mmvq:
    trials: 200
    parameters:
      nwarps: [1, 2, 4, 8, 16, 32]
      threads_per_row: [8, 16, 32, 64, 128, 256]
      rows_per_thread: [1, 2, 4]
      slices: [1, 2, 4]
      unroll: [1, 2, 4]
      split_k: [1, 2, 4]
      blocks_per_cu: [0, 1, 2, 3, 4, 6, 8]
      prefetch: [0, 1, 2]
      inline_quantize: [0, 1]
      early_launch: [0]
    constraints:
      - threads_per_row <= nwarps * warp_size
      - slices <= calls_per_block
      # A longer loop body only spills, and is slow to compile.
      - rows_per_thread * slices * unroll * matrices <= 16
      # Most threads have work, on every unrolled step.
      - 2 * threads_per_row * slices * unroll * split_k <= 3 * max(calls_per_block * k / block_size, 8)
      # Splitting k across blocks costs a kernel, which pays only if rows alone leave the device idle.
      - split_k == 1 or rows <= 16 * compute_units
      # A capped grid is resident all at once, and is still wide enough to cover the memory's latency.
      - blocks_per_cu == 0 or 8 <= blocks_per_cu * nwarps <= 64
      # With one block per tile there is no later tile to prefetch.
      - blocks_per_cu > 0 or prefetch <= 1
      # Every block quantizes for itself, so there must be few of them, and the result must fit in shared memory.
      - inline_quantize == 0 or (blocks_per_cu > 0 and k / split_k <= 32768)
    first:
      - {nwarps: 4, threads_per_row: 128, rows_per_thread: 2, slices: 1, unroll: 1, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
      - {nwarps: 4, threads_per_row: 64, rows_per_thread: 2, slices: 1, unroll: 2, split_k: 1, blocks_per_cu: 0, prefetch: 0, inline_quantize: 0, early_launch: 0}
      - {nwarps: 8, threads_per_row: 32, rows_per_thread: 2, slices: 2, unroll: 2, split_k: 1, blocks_per_cu: 4, prefetch: 0, inline_quantize: 1, early_launch: 0}
