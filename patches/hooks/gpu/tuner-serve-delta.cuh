// A delta net's update on its way to the table.
#pragma once

#include "tuner-serving.cuh"
#include "tuner-state-updates.h"

namespace {

// Gives how many nodes have been launched, from the net on.
int serve(ggml_backend_cuda_context & context, const tuner_state_update & update, bool (*compute)(ggml_backend_cuda_context &, ggml_tensor *)) {
    ggml_tensor * const * nodes = tuner_walk::current().graph->nodes;
    if (tuner_delta_call call; tuner_describe_delta(call, nodes[update.gather], nodes[update.net], nodes[update.copy])) {
        call.gpu                    = gpu_of(context, nullptr);
        const tuner_request request = tuner_delta_request(target(context.device), &call);
        if (const tuner_choice choice = ggml_tuner_choose(&request, nodes[update.copy]->view_src->name); choice.kernel) {
            launch(context, choice, call);
            return update.copy + 1 - update.net;
        }
    }
    GGML_ASSERT(compute(context, nodes[update.gather]));
    return 0;
}

}  // namespace
