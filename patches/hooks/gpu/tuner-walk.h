// A graph on its way to the device: what has been launched, who reads a node, and where an early result may go.
#pragma once

#include "ggml-impl.h"
#include "tuner-upstream.h"

#include <algorithm>
#include <unordered_set>
#include <vector>

struct tuner_walk {
    ggml_cgraph * graph = nullptr;
    int           node  = 0;  // how far the matmuls have been followed

    std::unordered_set<const ggml_tensor *> launched;  // out of their turn
    std::unordered_set<const ggml_tensor *> missed;    // as parts of a run, whose miss stands for theirs

    static tuner_walk & current() {
        thread_local tuner_walk walk;
        return walk;
    }
};

static inline bool tuner_is_view(const ggml_tensor * node) {
    return node->op == GGML_OP_VIEW || node->op == GGML_OP_RESHAPE || node->op == GGML_OP_PERMUTE || node->op == GGML_OP_TRANSPOSE;
}

// Whether the backend launches nothing for it.
static inline bool tuner_is_idle(const ggml_tensor * node) {
#if TUNER_HAS_COMPUTE_FLAG
    if (!(node->flags & GGML_TENSOR_FLAG_COMPUTE)) {
        return true;
    }
#endif
    return tuner_is_view(node) || node->op == GGML_OP_NONE || ggml_is_empty(node);
}

// The first node from `from` on that is launched, or the graph's end.
static inline int tuner_next_busy(const ggml_cgraph * graph, int from) {
    while (from < graph->n_nodes && tuner_is_idle(graph->nodes[from])) {
        ++from;
    }
    return from;
}

static inline bool tuner_overlap(const ggml_tensor * a, const ggml_tensor * b) {
    const char *from_a = static_cast<const char *>(a->data), *from_b = static_cast<const char *>(b->data);
    return from_a < from_b + ggml_nbytes(b) && from_b < from_a + ggml_nbytes(a);
}

struct tuner_readers {
    std::vector<int>           nodes;
    std::vector<ggml_tensor *> aliases;  // the node, and all that lies in its memory
    bool                       all;      // otherwise another backend, the caller or a far node may read it too
};

static inline tuner_readers tuner_readers_of(const ggml_cgraph * graph, int node) {
    constexpr int horizon = 512;
    tuner_readers found   = { {}, {}, true };
    int           unseen  = 0;
    const auto    alias   = [&](int at) {
        const int uses = ggml_node_get_use_count(graph, at);
        found.all      = found.all && uses > 0 && !(graph->nodes[at]->flags & GGML_TENSOR_FLAG_OUTPUT);
        found.aliases.push_back(graph->nodes[at]);
        unseen += uses;
    };
    alias(node);
    for (int at = node + 1; unseen > 0 && at < std::min(graph->n_nodes, node + horizon); ++at) {
        const ggml_tensor * other = graph->nodes[at];
        int                 reads = 0;
        for (const ggml_tensor * source : other->src) {
            reads += source && std::find(found.aliases.begin(), found.aliases.end(), source) != found.aliases.end();
        }
        unseen -= reads;
        if (reads && other->view_src == graph->nodes[node]) {
            alias(at);
        }
        if (reads && !tuner_is_idle(other)) {
            found.nodes.push_back(at);
        }
    }
    found.all = found.all && unseen == 0;
    return found;
}

// A node that is computed before its turn. Its memory may still be another tensor's then, and it must move.
struct tuner_early_result {
    int           node;
    bool          moves;
    tuner_readers readers;

    bool possible() const { return !moves || (readers.all && !readers.nodes.empty()); }
};

// For a node that is launched at the turn of `first`, ahead of the nodes in between.
static inline tuner_early_result tuner_ahead_of(const ggml_cgraph * graph, int first, int node) {
    const auto in_the_way = [&](const ggml_tensor * other) { return other && tuner_overlap(other, graph->nodes[node]); };
    const bool moves      = std::any_of(graph->nodes + first, graph->nodes + node, [&](const ggml_tensor * other) {
        return !tuner_is_idle(other) && (in_the_way(other) || std::any_of(other->src, other->src + GGML_MAX_SRC, in_the_way));
    });
    return { node, moves, tuner_readers_of(graph, node) };
}
