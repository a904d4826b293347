ggml/src/ggml-cpu/ggml-cpu.c:
  - anchor: '^void ggml_compute_forward_mul_mat\('
    place: before
    insert: '#include "../ggml-tuner/tuner-hook-cpu.h"'
  - anchor: '^(?:static )?void ggml_compute_forward_mul_mat\([^){]*\)\s*\{'
    insert: '    if (ggml_tuner_cpu_matmul(params, dst)) { return; }'
  - anchor: '^(?:static )?void ggml_compute_forward_mul_mat_id\([^){]*\)\s*\{'
    insert: '    if (ggml_tuner_cpu_matmul(params, dst)) { return; }'

# Only where the class has the routines that the hook hands on.
ggml/src/ggml-cpu/repack.cpp:
  - anchor: '^#include "repack\.h"'
    optional: true
    insert: '#include "../ggml-tuner/tuner-hook-repacked.h"'
  - anchor: '^    void forward_mul_mat_id\(ggml_compute_params \* params, ggml_tensor \* op\) \{(?=[\s\S]*\bgemv<BLOC_TYPE, INTER_SIZE, NB_COLS, PARAM_TYPE>\()'
    optional: true
    insert: '        if (ggml_tuner_cpu_repacked(params, op, PARAM_TYPE, NB_COLS, gemv<BLOC_TYPE, INTER_SIZE, NB_COLS, PARAM_TYPE>, gemm<BLOC_TYPE, INTER_SIZE, NB_COLS, PARAM_TYPE>, ggml_quantize_mat_t<INTER_SIZE, PARAM_TYPE>)) { return; }'
