// Runs of small nodes that one kernel can compute. Matmuls in between that need none of them are launched first.
#pragma once

#include "tuner-nodes-describe.h"
#include "tuner-projections.h"

struct tuner_node_run {
    int                             first, nodes;  // 0 if there is none
    tuner_program                   program;
    std::vector<int>                members;
    std::vector<tuner_early_result> matmuls;
    std::vector<tuner_early_result> outputs;  // but for writes to a cache, whose place is fixed
};

// As the nearest matmul with weights has them. A wrong guess can only end a run early.
static inline int64_t tuner_tokens_at(const ggml_cgraph * graph, int node) {
    for (int step = 0; step < graph->n_nodes; ++step) {
        const ggml_tensor * other = graph->nodes[node + step < graph->n_nodes ? node + step : graph->n_nodes - 1 - step];
        if (other->op == GGML_OP_MUL_MAT_ID) {
            return other->ne[2];
        }
        if (other->op == GGML_OP_MUL_MAT && other->src[0]->op == GGML_OP_NONE && other->op_params[TUNER_PARAM_HINT] == 0) {
            return ggml_nrows(other->src[1]);
        }
    }
    return 0;
}

// One with a fusion of its own stays in its place, unless that was given up for a launch with its siblings.
static inline bool tuner_can_go_first(const tuner_walk & walk, int node, const tuner_program & program) {
    const ggml_tensor * own = walk.graph->nodes[node];
    return tuner_is_projection(own) && !program.computes(own->src[1]) && !tuner_feeds_a_gate(walk.graph, node) &&
           (walk.missed.count(own) || tuner_run_at(walk.graph, node).nodes == 0);
}

// The nodes before `end` that make a program.
static inline tuner_node_run tuner_longest_run(const tuner_walk & walk, int first, int end) {
    const ggml_cgraph * graph = walk.graph;
    tuner_node_run      run   = { first, 0, tuner_program(tuner_tokens_at(graph, first)), {}, {}, {} };
    for (int at = first; (at = tuner_next_busy(graph, at)) < end; ++at) {
        const ggml_tensor * node = graph->nodes[at];
        if (walk.launched.count(node) || tuner_can_go_first(walk, at, run.program)) {
            continue;
        }
        // Upstream's fusion for routing begins at the activation ahead of the sort.
        if (node->op == GGML_OP_ARGSORT) {
            for (size_t back = 1; back <= std::min<size_t>(run.members.size(), 3); ++back) {
                if (const int member = run.members[run.members.size() - back]; graph->nodes[member]->op == GGML_OP_UNARY) {
                    return tuner_longest_run(walk, first, member);
                }
            }
        }
        // Matmuls that are tuned with their norm would have no record without it.
        if ((node->op == GGML_OP_RMS_NORM && tuner_projections_at(walk, at).norm) || !run.program.add(node)) {
            break;
        }
        run.members.push_back(at);
    }
    return run;
}

static inline tuner_node_run tuner_node_run_at(const tuner_walk & walk, int first) {
    const ggml_cgraph * graph = walk.graph;
    tuner_node_run      run   = tuner_longest_run(walk, first, graph->n_nodes);
    const size_t        count = run.members.size();
    // Upstream has a kernel for such a pair.
    const ggml_op second = count == 2 ? graph->nodes[run.members[1]]->op : GGML_OP_NONE;
    if (count < 2 || second == GGML_OP_MUL || second == GGML_OP_SET_ROWS) {
        return run;
    }
    const int last = run.members.back();
    bool      fits = true;
    for (int at = first; (at = tuner_next_busy(graph, at)) <= last; ++at) {
        const ggml_tensor * node = graph->nodes[at];
        if (!std::binary_search(run.members.begin(), run.members.end(), at)) {
            if (!walk.launched.count(node)) {
                run.matmuls.push_back(tuner_ahead_of(graph, first, at));
                fits = fits && run.matmuls.back().possible();
            }
        } else if (node->view_src) {
            run.program.keep(node);
        } else if (tuner_readers readers = tuner_readers_of(graph, at); !readers.all || readers.nodes.empty() || readers.nodes.back() > last) {
            // Blocks write their part of a result while others still read.
            run.program.keep(node);
            run.outputs.push_back({ at, run.program.reads_memory_of(node), std::move(readers) });
            fits = fits && run.outputs.back().possible();
        }
    }
    run.nodes = fits ? last + 1 - first : 0;
    return run;
}
