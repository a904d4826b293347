extends: rdna2
architectures:
  gfx1150:
    warp_size: 32
    limits: &small {waves: 16, registers: 1024, register_granule: 16, blocks: 32, shared_kb: 128, block_shared_kb: 64, blocks_are_barriers: true}
  gfx1152:
    warp_size: 32
    limits: *small
  gfx1153:
    warp_size: 32
    limits: *small
  gfx1151:
    warp_size: 32
    cache_mb: 32
    limits: {waves: 16, registers: 1536, register_granule: 24, blocks: 32, shared_kb: 128, block_shared_kb: 64, blocks_are_barriers: true}
