extends: ampere
architectures:
  sm_89:
    warp_size: 32
    limits: {waves: 12, registers: 512, register_granule: 8, blocks: 24, shared_kb: 100, block_shared_kb: 48, shared_opt_in: true, shared_granule: 128, reserved_shared_bytes: 1024}
# Its L2 holds several matrices.
solvers:
  mmvq: {in_model: {look_ahead: [0, 4, 16]}}
  buffered: {in_model: {look_ahead: [0, 4, 16]}}
  mma: {in_model: {look_ahead: [0, 4, 16]}}
