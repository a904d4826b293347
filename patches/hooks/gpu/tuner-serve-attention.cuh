// Attention on its way to the table.
#pragma once

#include "tuner-attention-describe.h"
#include "tuner-hook-gpu.cuh"
#include "tuner-serving.cuh"

namespace {

struct attention_frame {
    ggml_backend_cuda_context &           backend;
    ggml_tensor *                         output;
    const ggml_tuner_attention_families & families;
};

void run_attention_family(void * context, int family) {
    const attention_frame & f = *static_cast<attention_frame *>(context);
    finish_ours(f.backend);
    (family == TUNER_ATTENTION_VECTOR ? f.families.vector : family == TUNER_ATTENTION_TILE ? f.families.tile : f.families.mma)(f.backend, f.output);
}

bool serve(attention_frame frame) {
    tuner_attention_call call;
    if (!tuner_describe_attention(call, frame.output)) {
        return false;
    }
    ggml_cuda_set_device(frame.backend.device);
    call.gpu        = gpu_of(frame.backend, &frame);
    call.run_family = run_attention_family;

    const tuner_choice choice = tuner_choose_attention(target(frame.backend.device), call, frame.output->src[1]->name);
    if (choice.kernel) {
        launch(frame.backend, choice, call);
    }
    return choice.kernel;
}

}  // namespace
