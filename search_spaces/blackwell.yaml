extends: hopper
architectures:
  sm_100: {warp_size: 32}
  sm_103: {warp_size: 32}
  sm_120: {warp_size: 32}
  sm_121: {warp_size: 32}
