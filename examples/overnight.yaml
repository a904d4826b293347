# tuner campaign examples/overnight.yaml --dry-run
# The models here are stand-ins, so that the file works anywhere. Put yours in their place.
models:
  - synth:llama3-8b-q4_k_m
  - synth:llama2-7b-q4_0
  # - ~/models/*.gguf
  # - hf:OWNER/REPO/FILE.gguf
  - model: synth:llama3.2-3b-iq4_xs
    batch: [1, 4]

batch: [1, 512]
flags: -ngl 99 -c 8192

# Whichever comes first.
budget: 8 h
until: 07:30

# Changes to the built-in search space, here for a GPU:
# space:
#   solvers:
#     mmvq:
#       parameters: {nwarps: [2, 4, 8]}
