extends: turing
architectures:
  sm_89: {warp_size: 32}
