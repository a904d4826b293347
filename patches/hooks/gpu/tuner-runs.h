// Runs of nodes that one matmul kernel can compute. Upstream fuses them for one token, and seldom for more.
#pragma once

#include "tuner-walk.h"

#include <algorithm>
#include <cstring>
#include <initializer_list>

// In a larger batch, adding the residual is too small a part of the time to need a kernel's help.
constexpr int64_t tuner_most_tokens_with_residual = 64;

struct tuner_run {
    int                 nodes;   // 0 if there is none
    const ggml_tensor * matmul;  // with a gate, the other one
    tuner_fusion        fusion;
};

// Whether these ops follow each other, and nothing else reads any but the last.
static inline bool tuner_is_closed(const ggml_cgraph * graph, int first, std::initializer_list<ggml_op> ops) {
    const int last = first + int(ops.size()) - 1;
    return ggml_can_fuse_subgraph(graph, first, int(ops.size()), ops.begin(), &last, 1);
}

// What `sum` adds to `matmul`, if that is all it does.
static inline const ggml_tensor * tuner_added(const ggml_tensor * sum, const ggml_tensor * matmul) {
    if (sum->op == GGML_OP_ADD_ID) {
        return sum->src[0] == matmul && sum->src[2] == matmul->src[2] ? sum->src[1] : nullptr;
    }
    const bool first = sum->src[0] == matmul, second = sum->src[1] == matmul;
    return first != second && ggml_are_same_shape(sum->src[0], sum->src[1]) ? sum->src[first] : nullptr;
}

static inline bool tuner_knows_activation(const ggml_tensor * glu) {
    const auto is = [&](const char * name) { return std::strcmp(ggml_glu_op_name(ggml_get_glu_op(glu)), name) == 0; };
    const bool swapped = ggml_get_op_params_i32(glu, 1) != 0;
    const bool gpt_oss = ggml_get_op_params_f32(glu, 2) == 1.702f && ggml_get_op_params_f32(glu, 3) == 7.0f;
    return !swapped && (is("SWIGLU") || is("GEGLU") || is("SWIGLU_CLAMP") || (is("SWIGLU_OAI") && gpt_oss));
}

// Two branches of `length` nodes each, a matmul and perhaps its bias, and then the activation.
static inline tuner_run tuner_gated_run(ggml_tensor * const * nodes, int length) {
    const ggml_tensor *   glu        = nodes[2 * length];
    const bool            gate_first = glu->src[0] == nodes[length - 1];
    ggml_tensor * const * gate       = nodes + (gate_first ? 0 : length);
    ggml_tensor * const * up         = nodes + (gate_first ? length : 0);
    const ggml_tensor *   weights    = up[0]->src[0];
    tuner_run             run        = { 2 * length + 1, up[0], {} };
    run.fusion.gate                  = gate[0]->src[0];
    run.fusion.glu_op                = ggml_get_glu_op(glu);
    run.fusion.glu_limit             = ggml_get_op_params_f32(glu, 3);
    if (length > 1) {
        run.fusion.x_bias    = tuner_added(up[1], up[0]);
        run.fusion.gate_bias = tuner_added(gate[1], gate[0]);
    }
    const bool alike = run.fusion.gate->type == weights->type && ggml_are_same_shape(run.fusion.gate, weights) &&
                       gate[0]->src[1] == up[0]->src[1] && gate[0]->src[2] == up[0]->src[2] &&
                       std::memcmp(gate[0]->op_params, up[0]->op_params, sizeof(up[0]->op_params)) == 0;
    const bool joined = glu->src[0] == gate[length - 1] && glu->src[1] == up[length - 1] &&
                        (length == 1 || (run.fusion.x_bias && run.fusion.gate_bias));
    return alike && joined && tuner_knows_activation(glu) ? run : tuner_run{};
}

static inline tuner_run tuner_run_at(const ggml_cgraph * graph, int first) {
    ggml_tensor * const * nodes  = graph->nodes + first;
    const ggml_op         matmul = nodes[0]->op;
    const bool            routed = matmul == GGML_OP_MUL_MAT_ID;
    tuner_run             run    = {};
    if (!routed && matmul != GGML_OP_MUL_MAT) {
        return run;
    }
    if (tuner_is_closed(graph, first, { matmul, matmul, GGML_OP_GLU })) {
        run = tuner_gated_run(nodes, 1);
    } else if (routed && tuner_is_closed(graph, first, { matmul, GGML_OP_ADD_ID, matmul, GGML_OP_ADD_ID, GGML_OP_GLU })) {
        run = tuner_gated_run(nodes, 2);
    } else if (tuner_is_closed(graph, first, { matmul, routed ? GGML_OP_ADD_ID : GGML_OP_ADD }) &&
               (routed || ggml_nrows(nodes[0]) <= tuner_most_tokens_with_residual)) {
        run.fusion.x_bias = tuner_added(nodes[1], nodes[0]);
        run.matmul        = nodes[0];
        run.nodes         = run.fusion.x_bias ? 2 : 0;
    }
    if (run.nodes == 0) {
        return run;
    }
    // The output may have been given the memory of what only the run's first nodes read. Kernels allow for the input.
    const ggml_tensor * output = nodes[run.nodes - 1];
    for (const ggml_tensor * read : std::initializer_list<const ggml_tensor *>{
             run.matmul->src[0], run.matmul->src[2], run.fusion.gate, run.fusion.gate_bias, run.fusion.x_bias }) {
        const bool in_place = read && read == run.fusion.x_bias && !routed && read->data == output->data;
        if (read && !in_place && tuner_overlap(read, output)) {
            return {};
        }
    }
    return run;
}
