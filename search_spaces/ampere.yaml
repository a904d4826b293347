extends: turing
architectures:
  sm_80:
    warp_size: 32
    limits: {waves: 16, registers: 512, register_granule: 8, blocks: 32, shared_kb: 164, block_shared_kb: 48, shared_opt_in: true, shared_granule: 128, reserved_shared_bytes: 1024}
  sm_86:
    warp_size: 32
    limits: {waves: 12, registers: 512, register_granule: 8, blocks: 16, shared_kb: 100, block_shared_kb: 48, shared_opt_in: true, shared_granule: 128, reserved_shared_bytes: 1024}
  sm_87:
    warp_size: 32
    limits: {waves: 12, registers: 512, register_granule: 8, blocks: 16, shared_kb: 164, block_shared_kb: 48, shared_opt_in: true, shared_granule: 128, reserved_shared_bytes: 1024}
