# What `tuner run --upstream` may write into llama.cpp's own tables.
spaces:
  # NVIDIA's tensor cores, and RDNA's from RDNA3 on.
  matrix:
    mmvq_table: &mmvq
      trials: 24
      parameters:
        nwarps: [1, 2, 3, 4, 6, 8]
        rows_per_block: [1, 2, 4, 8]
      constraints:
        # More sums than this only spill.
        - rows_per_block * (batch if experts == 0 else 1) <= 32
    mmq_table: &mmq
      trials: 12
      parameters:
        nwarps: [2, 4, 8]
        occupancy: [1, 2]
        tile_rows: [32, 64, 128]
        stream_k: [0, 1]
      constraints:
        # A warp covers 16 rows.
        - tile_rows == 16 * nwarps
  cdna:
    mmvq_table: *mmvq
    mmq_table:
      <<: *mmq
      parameters: {nwarps: [4, 8], occupancy: [1, 2, 4], tile_rows: [64, 128], stream_k: [0, 1]}
  dp4a:
    mmvq_table: *mmvq
    mmq_table:
      trials: 18
      parameters: {nwarps: [4, 8], occupancy: [1, 2, 4], tile_rows: [64, 128], stream_k: [0, 1]}
      constraints:
        # Tiles are loaded four or eight rows to a warp.
        - tile_rows >= 16 * nwarps

# `mmvq` and `mmq` name the architecture's table. Where llama.cpp has it share one with other architectures,
# that is named by `shares`, and the diff adds the table.
architectures:
  - ids: [sm_60]
    space: dp4a
    host: GGML_CUDA_CC_IS_NVIDIA(cc) && ggml_cuda_highest_compiled_arch(cc) == GGML_CUDA_CC_PASCAL
    device: __CUDA_ARCH__ == GGML_CUDA_CC_PASCAL
    mmvq: {name: GP100, shares: GENERIC}
    mmq: {name: gp100, shares: pascal_older}
  - ids: [sm_61]
    space: dp4a
    host: GGML_CUDA_CC_IS_NVIDIA(cc) && ggml_cuda_highest_compiled_arch(cc) == GGML_CUDA_CC_DP4A
    device: __CUDA_ARCH__ == GGML_CUDA_CC_DP4A
    mmvq: {name: GP10X, shares: GENERIC}
    mmq: {name: gp10x, shares: pascal_dp4a}
  - ids: [sm_70]
    space: dp4a
    host: GGML_CUDA_CC_IS_NVIDIA(cc) && ggml_cuda_highest_compiled_arch(cc) == GGML_CUDA_CC_VOLTA
    device: __CUDA_ARCH__ == GGML_CUDA_CC_VOLTA
    mmvq: {name: GV100, shares: TURING}
    mmq: {name: volta, shares: ampere}
  - ids: [sm_75]
    space: matrix
    host: GGML_CUDA_CC_IS_NVIDIA(cc) && ggml_cuda_highest_compiled_arch(cc) == GGML_CUDA_CC_TURING
    device: __CUDA_ARCH__ == GGML_CUDA_CC_TURING
    mmvq: {name: TU1XX, shares: TURING}
    mmq: {name: turing, shares: ampere}
  - ids: [sm_80]
    space: matrix
    host: GGML_CUDA_CC_IS_NVIDIA(cc) && ggml_cuda_highest_compiled_arch(cc) == GGML_CUDA_CC_AMPERE
    device: __CUDA_ARCH__ == GGML_CUDA_CC_AMPERE
    mmvq: {name: GA100, shares: GENERIC}
    mmq: {name: ga100, shares: ampere}
  - ids: [sm_86]
    space: matrix
    host: GGML_CUDA_CC_IS_NVIDIA(cc) && ggml_cuda_highest_compiled_arch(cc) == GGML_CUDA_CC_AMPERE_GA10X
    device: __CUDA_ARCH__ == GGML_CUDA_CC_AMPERE_GA10X
    mmvq: {name: GA10X, shares: GENERIC}
    mmq: {name: ga10x, shares: ampere}
  - ids: [sm_87]
    space: matrix
    host: GGML_CUDA_CC_IS_NVIDIA(cc) && ggml_cuda_highest_compiled_arch(cc) == GGML_CUDA_CC_ORIN
    device: __CUDA_ARCH__ == GGML_CUDA_CC_ORIN
    mmvq: {name: ORIN}
    mmq: {name: orin, shares: ampere}
  - ids: [sm_89]
    space: matrix
    host: GGML_CUDA_CC_IS_NVIDIA(cc) && ggml_cuda_highest_compiled_arch(cc) == GGML_CUDA_CC_ADA_LOVELACE
    device: __CUDA_ARCH__ == GGML_CUDA_CC_ADA_LOVELACE
    mmvq: {name: ADA, shares: GENERIC}
    mmq: {name: ada, shares: ampere}
  - ids: [sm_90]
    space: matrix
    host: GGML_CUDA_CC_IS_NVIDIA(cc) && ggml_cuda_highest_compiled_arch(cc) == GGML_CUDA_CC_HOPPER
    device: __CUDA_ARCH__ == GGML_CUDA_CC_HOPPER
    mmvq: {name: HOPPER, shares: GENERIC}
    mmq: {name: hopper, shares: ampere}
  - ids: [sm_100, sm_103]
    space: matrix
    host: GGML_CUDA_CC_IS_NVIDIA(cc) && ggml_cuda_highest_compiled_arch(cc) / 100 == 10
    device: __CUDA_ARCH__ / 100 == 10
    mmvq: {name: GB100, shares: GENERIC}
    mmq: {name: gb100, shares: ampere}
  - ids: [sm_120]
    space: matrix
    host: GGML_CUDA_CC_IS_NVIDIA(cc) && ggml_cuda_highest_compiled_arch(cc) == GGML_CUDA_CC_BLACKWELL
    device: __CUDA_ARCH__ == GGML_CUDA_CC_BLACKWELL
    mmvq: {name: GB20X, shares: GENERIC}
    # llama.cpp's own Blackwell table has only the rows for 4-bit activations.
    mmq: {name: gb20x, shares: ampere}
  - ids: [sm_121]
    space: matrix
    host: GGML_CUDA_CC_IS_NVIDIA(cc) && ggml_cuda_highest_compiled_arch(cc) == GGML_CUDA_CC_GB10
    device: __CUDA_ARCH__ == GGML_CUDA_CC_GB10
    mmvq: {name: GB10}
    mmq: {name: gb10, shares: ampere}
  - ids: [gfx906]
    space: dp4a
    host: cc == GGML_CUDA_CC_VEGA20
    device: defined(__gfx906__)
    mmvq: {name: VEGA20, shares: GCN}
    mmq: {name: vega20, shares: gcn}
  - ids: [gfx1010, gfx1011, gfx1012]
    space: dp4a
    host: GGML_CUDA_CC_IS_RDNA1(cc)
    device: defined(RDNA1)
    mmvq: {name: RDNA1}
    mmq: {name: rdna1, shares: rdna2}
  - ids: [gfx1030, gfx1031, gfx1032, gfx1033, gfx1034, gfx1035, gfx1036]
    space: dp4a
    host: GGML_CUDA_CC_IS_RDNA2(cc)
    device: defined(RDNA2)
    mmvq: {name: GFX103X, shares: RDNA2}
    mmq: {name: gfx103x, shares: rdna2}
  - ids: [gfx1100, gfx1101, gfx1102, gfx1103]
    space: matrix
    host: GGML_CUDA_CC_IS_RDNA3_0(cc)
    device: defined(RDNA3_0)
    mmvq: {name: RDNA3_0}
    mmq: {name: rdna3}
  - ids: [gfx1150, gfx1151, gfx1152, gfx1153]
    space: matrix
    host: GGML_CUDA_CC_IS_RDNA3_5(cc)
    device: defined(RDNA3_5)
    mmvq: {name: RDNA3_5, shares: RDNA2}
    mmq: {name: gfx115x, shares: rdna3_5}
  - ids: [gfx1200, gfx1201]
    space: matrix
    host: GGML_CUDA_CC_IS_RDNA4(cc)
    device: defined(RDNA4)
    mmvq: {name: RDNA4}
    mmq: {name: rdna4}
  - ids: [gfx908, gfx90a, gfx942, gfx950]
    space: cdna
    host: GGML_CUDA_CC_IS_CDNA(cc)
    device: defined(CDNA)
    mmvq: {name: CDNA, shares: GCN}
    mmq: {name: cdna}
