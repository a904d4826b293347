// Asks the hooks' own code about a matmul that is never allocated.
#include "tuner-describe.h"

extern "C" TUNER_EXPORT int has_a_key(int rows, int batch) {
    ggml_context * context = ggml_init({ 1 << 16, nullptr, true });
    ggml_tensor *  weights = ggml_new_tensor_2d(context, GGML_TYPE_Q8_0, 256, rows);
    ggml_tensor *  input   = ggml_new_tensor_2d(context, GGML_TYPE_F32, 256, batch);
    ggml_tensor *  output  = ggml_mul_mat(context, weights, input);
    tuner_call     call;
    return tuner_describe(&call, output, weights, input, nullptr, output);
}
