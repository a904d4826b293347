// Builds small graphs with ggml, and says how many of their first nodes the GPU hook would take as one.
#include "ggml.h"
#include "tuner-abi.h"

// What ggml-cuda's own header would declare.
struct ggml_cuda_mm_fusion_args_host {
    const ggml_tensor *gate, *x_bias, *gate_bias, *x_scale, *gate_scale, *shared_up, *shared_gate, *shared_dst;
    ggml_glu_op glu_op;
    float       glu_limit;
};

#include "tuner-runs.h"

#include <string>

extern "C" TUNER_EXPORT int run_length(const char * words, int tokens) {
    const auto     has = [&](const char * word) { return std::string(words).find(word) != std::string::npos; };
    ggml_context * c   = ggml_init({ 32 << 20, nullptr, false });
    const int      k = 64, rows = 32, experts = has("experts") ? 4 : 1;

    ggml_tensor * ids     = has("experts") ? ggml_new_tensor_2d(c, GGML_TYPE_I32, 2, tokens) : nullptr;
    const auto    columns = [&] { return ids ? ggml_new_tensor_3d(c, GGML_TYPE_F32, k, 1, tokens) : ggml_new_tensor_2d(c, GGML_TYPE_F32, k, tokens); };
    ggml_tensor * input   = columns();
    ggml_tensor * bias    = nullptr;
    const auto    project = [&](ggml_type type, ggml_tensor * from) {
        ggml_tensor * weights = ggml_new_tensor_3d(c, type, k, rows, experts);
        ggml_tensor * sums    = ids ? ggml_mul_mat_id(c, weights, from, ids) : ggml_mul_mat(c, weights, from);
        if (!has("bias")) {
            return sums;
        }
        bias = ggml_new_tensor_2d(c, GGML_TYPE_F32, rows, ids ? experts : has("repeated") ? 1 : tokens);
        return ids ? ggml_add_id(c, sums, bias, ids) : ggml_add(c, sums, bias);
    };

    ggml_tensor * result = project(GGML_TYPE_Q8_0, input);
    if (has("gate")) {
        ggml_tensor * gate = project(has("other type") ? GGML_TYPE_Q4_0 : GGML_TYPE_Q8_0, has("other input") ? columns() : input);
        result = has("other limit") ? ggml_swiglu_oai(c, gate, result, 1.702f, 5.0f) :
                 has("reglu")       ? ggml_reglu_split(c, gate, result) :
                                      ggml_swiglu_split(c, gate, result);
    }
    ggml_cgraph * graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, result);
    if (has("read again")) {
        ggml_build_forward_expand(graph, ggml_sqr(c, graph->nodes[0]));
    }
    if (has("kept")) {
        ggml_set_output(graph->nodes[0]);
    }
    if (has("in place") || has("overlapping")) {
        result->data = static_cast<char *>(bias->data) + (has("overlapping") ? 16 : 0);
    }
    if (has("over the ids")) {
        result->data = ids->data;
    }
    const int length = tuner_run_at(graph, 0).nodes;
    ggml_free(c);
    return length;
}
