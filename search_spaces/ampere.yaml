extends: turing
architectures:
  sm_80: {warp_size: 32}
  sm_86: {warp_size: 32}
  sm_87: {warp_size: 32}
