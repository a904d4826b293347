// The dense matmuls that read one input, like Q, K and V, and the norm ahead of them: one kernel can compute them all.
#pragma once

#include "ggml-backend.h"
#include "tuner-describe.h"
#include "tuner-runs.h"

// With more, a launch is too small a part of each matmul's time.
constexpr int64_t tuner_most_tokens_together = 32;
// The nodes among which a matmul's siblings are looked for.
constexpr int tuner_sibling_horizon = 64;

struct tuner_projections {
    int                             first, nodes;  // it stands for these, and for its outputs. 0 if there is none.
    const ggml_tensor *             input;
    const ggml_tensor *             norm;  // its weights
    float                           epsilon;
    tuner_run                       gated;
    std::vector<tuner_early_result> outputs;  // with the most rows first
};

static inline bool tuner_is_weights(const ggml_tensor * tensor) {
    return tensor->op == GGML_OP_NONE && tensor->buffer && ggml_backend_buffer_get_usage(tensor->buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

static inline bool tuner_is_projection(const ggml_tensor * node) {
    tuner_call call;
    return node->op == GGML_OP_MUL_MAT && !tuner_is_idle(node) && tuner_is_weights(node->src[0]) &&
           tuner_describe(&call, node, node->src[0], node->src[1], nullptr, const_cast<ggml_tensor *>(node)) &&
           call.problem.batch_max <= tuner_most_tokens_together;
}

// A gated unit has its own fusions, with biases and scales between its nodes.
static inline bool tuner_feeds_a_gate(const ggml_cgraph * graph, int node) {
    return std::any_of(graph->nodes + node, graph->nodes + std::min(node + 5, graph->n_nodes),
                       [](const ggml_tensor * other) { return other->op == GGML_OP_GLU; });
}

static inline bool tuner_is_weighted_norm(const ggml_cgraph * graph, int node) {
    if (!tuner_is_closed(graph, node, { GGML_OP_RMS_NORM, GGML_OP_MUL })) {
        return false;
    }
    const ggml_tensor *norm = graph->nodes[node], *product = graph->nodes[node + 1], *weights = product->src[1];
    return product->src[0] == norm && norm->src[0]->type == GGML_TYPE_F32 && tuner_is_plain(norm->src[0]) && tuner_is_weights(weights) &&
           weights->type == GGML_TYPE_F32 && tuner_is_plain(weights) && weights->ne[0] == norm->ne[0] && ggml_nrows(weights) == 1;
}

// The matmul `node`, and those that can be launched with it at the turn of `first`.
static inline std::vector<tuner_early_result> tuner_siblings_of(const tuner_walk & walk, int first, int node) {
    const ggml_tensor *             eldest = walk.graph->nodes[node];
    std::vector<tuner_early_result> found;
    for (int at = node; at < std::min(walk.graph->n_nodes, node + tuner_sibling_horizon) && found.size() <= TUNER_MOST_SIBLINGS; ++at) {
        const ggml_tensor * other = walk.graph->nodes[at];
        if (other->src[1] != eldest->src[1] || !tuner_is_projection(other) || walk.launched.count(other) || tuner_feeds_a_gate(walk.graph, at) ||
            ggml_is_quantized(other->src[0]->type) != ggml_is_quantized(eldest->src[0]->type) ||
            std::memcmp(other->op_params, eldest->op_params, sizeof(other->op_params)) != 0) {
            continue;
        }
        if (tuner_early_result result = tuner_ahead_of(walk.graph, first, at); result.possible()) {
            found.push_back(std::move(result));
        }
    }
    return !found.empty() && found[0].node == node ? found : std::vector<tuner_early_result>();
}

static inline tuner_projections tuner_projections_at(const tuner_walk & walk, int first) {
    const ggml_cgraph *   graph  = walk.graph;
    ggml_tensor * const * nodes  = graph->nodes;
    const bool            normed = nodes[first]->op == GGML_OP_RMS_NORM && tuner_is_weighted_norm(graph, first);
    const int             matmul = normed ? tuner_next_busy(graph, first + 2) : first;
    if (matmul == graph->n_nodes || !tuner_is_projection(nodes[matmul]) || (normed && nodes[matmul]->src[1] != nodes[first + 1])) {
        return {};
    }
    tuner_projections group = { first, matmul + 1 - first, nodes[matmul]->src[1], nullptr, 0, {}, {} };
    std::vector<int>  matmuls;
    if (const tuner_run run = tuner_run_at(graph, matmul); normed && run.fusion.gate) {
        group.gated = run;
        group.nodes += run.nodes - 1;
        group.outputs.push_back({ matmul + run.nodes - 1, false, {} });
        matmuls = { matmul, matmul + 1 };
    } else {
        group.outputs = tuner_siblings_of(walk, first, matmul);
        for (const tuner_early_result & output : group.outputs) {
            matmuls.push_back(output.node);
        }
    }
    if (normed) {
        // A graph ends at a node that its caller watches, who may then look at that node's input.
        const tuner_readers readers = tuner_readers_of(graph, first + 1);
        if (!readers.all || readers.nodes != matmuls || matmuls.back() + 1 == graph->n_nodes) {
            return {};
        }
        group.input   = nodes[first]->src[0];
        group.norm    = nodes[first + 1]->src[1];
        group.epsilon = ggml_get_op_params_f32(nodes[first], 0);
    } else if (matmuls.size() < 2) {
        return {};
    }
    std::stable_sort(group.outputs.begin(), group.outputs.end(), [&](const tuner_early_result & a, const tuner_early_result & b) {
        const ggml_tensor *one = nodes[a.node]->src[0], *other = nodes[b.node]->src[0];
        return one->ne[1] != other->ne[1] ? one->ne[1] > other->ne[1] : std::strcmp(ggml_type_name(one->type), ggml_type_name(other->type)) < 0;
    });
    return group;
}
