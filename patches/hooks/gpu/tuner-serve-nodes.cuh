// A run of small nodes on its way to the table.
#pragma once

#include "tuner-moves.cuh"
#include "tuner-node-runs.h"
#include "tuner-serving.cuh"

namespace {

// Gives how many nodes have been launched.
int serve(ggml_backend_cuda_context & context, const tuner_node_run & run, bool (*compute)(ggml_backend_cuda_context &, ggml_tensor *)) {
    tuner_walk & walk = tuner_walk::current();
    if (run.nodes == 0 || walk.missed.count(walk.graph->nodes[run.members[0]])) {
        return 0;
    }
    const std::string text = run.program.text();
    tuner_nodes_call  call = { text.c_str(), run.program.tokens, {}, nullptr, gpu_of(context, nullptr) };

    const tuner_request request = tuner_nodes_request(target(context.device), &call);
    const tuner_choice  choice  = ggml_tuner_choose(&request, walk.graph->nodes[run.members.back()]->name);
    if (!choice.kernel) {
        for (const int member : run.members) {
            walk.missed.insert(walk.graph->nodes[member]);
        }
        return 0;
    }
    for (const tuner_early_result & matmul : run.matmuls) {
        moves.place(context, matmul);
        GGML_ASSERT(compute(context, walk.graph->nodes[matmul.node]));
    }
    for (const tuner_early_result & output : run.outputs) {
        moves.place(context, output);
    }
    run.program.point(call);
    launch(context, choice, call);
    return run.nodes;
}

}  // namespace
