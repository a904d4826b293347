extends: vulkan_rdna3
also_for: [rdna4]
architectures:
  vulkan_rdna4: {warp_size: 32, cache_mb: 64}
solvers:
  own_coopmat:
    # Here Q4_K and Q5_K are not multiplied as integers.
    when: matrices_version > 0 and (experts or (batch > 4 and block_size == 256 and 144 <= 256 * row_bytes // k <= 176))
