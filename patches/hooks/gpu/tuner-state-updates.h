// Delta nets that can update their states where those lie, so that the gather of them is not needed.
#pragma once

#include "tuner-delta-describe.h"
#include "tuner-projections.h"

#include <cstring>
#include <map>

// A delta net between the gather of its states and their copy back, as places in the graph. `net` is 0 if there is none.
struct tuner_state_update {
    int gather, net, copy;
};

// Whether the copy alone reads the part of the net's result that holds the new states.
static inline bool tuner_only_stores_states(const ggml_cgraph * graph, int net, int copy) {
    constexpr int       horizon = 16;
    const ggml_tensor * result = graph->nodes[net], *states = graph->nodes[copy]->src[0];
    int                 unseen = ggml_node_get_use_count(graph, net);
    for (int at = net + 1; at < std::min(graph->n_nodes, net + horizon); ++at) {
        if (const ggml_tensor * view = graph->nodes[at]; view->op == GGML_OP_VIEW && view->src[0] == result) {
            unseen -= view == states ? ggml_node_get_use_count(graph, at) == 1 && !(view->flags & GGML_TENSOR_FLAG_OUTPUT)
                                     : view->view_offs + ggml_nbytes(view) <= states->view_offs;
        }
    }
    return unseen == 0 && !(result->flags & GGML_TENSOR_FLAG_OUTPUT);
}

// The list of slots gives its memory to other nodes once the last gather has had its turn. A later matmul counts too,
// if it may be launched with a sibling that lies in between.
static inline bool tuner_gather_can_wait(const ggml_cgraph * graph, int gather, int net) {
    ggml_tensor * const * nodes = graph->nodes;
    for (int at = gather + 1; at < std::min(graph->n_nodes, net + tuner_sibling_horizon); ++at) {
        const auto sibling = [&](const ggml_tensor * other) { return other->op == GGML_OP_MUL_MAT && other->src[1] == nodes[at]->src[1]; };
        const bool earlier = at <= net || (nodes[at]->op == GGML_OP_MUL_MAT && std::any_of(nodes + gather, nodes + net, sibling));
        if (earlier && !tuner_is_idle(nodes[at]) && (tuner_overlap(nodes[at], nodes[gather]->src[0]) || tuner_overlap(nodes[at], nodes[gather]->src[1]))) {
            return false;
        }
    }
    return true;
}

static inline tuner_state_update tuner_state_update_at(const ggml_cgraph * graph, int gather) {
    ggml_tensor * const * nodes = graph->nodes;
    if (nodes[gather]->op != GGML_OP_GET_ROWS || tuner_is_idle(nodes[gather]) || tuner_owner_of(nodes[gather]->src[0])->op != GGML_OP_NONE) {
        return {};
    }
    // Not every llama.cpp has this op.
    const tuner_readers readers = tuner_readers_of(graph, gather);
    if (!readers.all || readers.nodes.size() != 1 || std::strcmp(ggml_op_name(nodes[readers.nodes[0]]->op), "GATED_DELTA_NET") != 0) {
        return {};
    }
    const int        net = readers.nodes[0], copy = tuner_next_busy(graph, net + 1);
    tuner_delta_call call;
    if (copy == graph->n_nodes || nodes[copy]->op != GGML_OP_CPY || !tuner_describe_delta(call, nodes[gather], nodes[net], nodes[copy]) ||
        !tuner_only_stores_states(graph, net, copy)) {
        return {};
    }
    return tuner_gather_can_wait(graph, gather, net) ? tuner_state_update{ gather, net, copy } : tuner_state_update{};
}

// By their nets. A gather waits for its net's turn whether or not a record serves that, so the runs around it are always the same.
static inline std::map<int, tuner_state_update> tuner_put_off_gathers(tuner_walk & walk) {
    std::map<int, tuner_state_update> updates;
    for (int at = 0; at < walk.graph->n_nodes; ++at) {
        if (const tuner_state_update update = tuner_state_update_at(walk.graph, at); update.net) {
            updates[update.net] = update;
            walk.launched.insert(walk.graph->nodes[at]);
        }
    }
    return updates;
}
