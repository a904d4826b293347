extends: vulkan_rdna3
also_for: [rdna4]
architectures:
  vulkan_rdna4: {warp_size: 32, cache_mb: 64}
