extends: hopper
architectures:
  sm_100:
    warp_size: 32
    limits: {waves: 16, registers: 512, register_granule: 8, blocks: 32, shared_kb: 228, block_shared_kb: 48, shared_opt_in: true, shared_granule: 128, reserved_shared_bytes: 1024}
  sm_103:
    warp_size: 32
    limits: {waves: 16, registers: 512, register_granule: 8, blocks: 32, shared_kb: 228, block_shared_kb: 48, shared_opt_in: true, shared_granule: 128, reserved_shared_bytes: 1024}
  sm_120:
    warp_size: 32
    limits: {waves: 12, registers: 512, register_granule: 8, blocks: 24, shared_kb: 100, block_shared_kb: 48, shared_opt_in: true, shared_granule: 128, reserved_shared_bytes: 1024}
  sm_121:
    warp_size: 32
    limits: {waves: 12, registers: 512, register_granule: 8, blocks: 24, shared_kb: 100, block_shared_kb: 48, shared_opt_in: true, shared_granule: 128, reserved_shared_bytes: 1024}
