// The Vulkan backend's hook. Included at the end of ggml-vulkan.cpp, whose own functions it calls.
#pragma once

#ifndef TUNER_STOCK_ONLY

#    include "tuner-describe.h"
#    include "tuner-entries-vulkan.h"
#    include "tuner-vulkan-attention.h"
#    include "tuner-vulkan-device.h"
#    include "tuner-vulkan-matmul.h"

namespace tuner {

static const char * target_name(const vk_device & device) {
    static std::string    names[GGML_VK_MAX_DEVICES];
    static std::once_flag named[GGML_VK_MAX_DEVICES];
    std::call_once(named[device->idx], [&] {
        names[device->idx] = target_of(device);
        ggml_tuner_offer_stopwatch(&stopwatch);
    });
    return names[device->idx].c_str();
}

}  // namespace tuner

static bool ggml_tuner_vulkan_matmul(ggml_backend_vk_context * ctx, vk_context & subctx, const ggml_cgraph * graph, int node) {
    ggml_tensor *       output = graph->nodes[node];
    const ggml_tensor * ids    = output->op == GGML_OP_MUL_MAT_ID ? output->src[2] : nullptr;
    tuner_call          call;
    if (!ggml_tuner_active() || !tuner_describe(&call, output, output->src[0], output->src[1], ids, output)) {
        return false;
    }
    // The matrix-vector shaders take no operand at an odd offset, where stock may have a way round.
    for (const ggml_tensor * operand : std::initializer_list<const ggml_tensor *>{ output, output->src[0], output->src[1], ids }) {
        if (operand && get_misalign_bytes(ctx, operand) != 0) {
            return false;
        }
    }

    tuner::matmul_dispatch own(ctx, subctx, graph, node, call.problem);
    const vk_device &      device   = ctx->device;
    tuner_vulkan           services = {
        device->coopmat_support ? device->coopmat_m : 0,
        device->coopmat_support ? device->coopmat_n : 0,
        device->coopmat_support ? device->coopmat_k : 0,
        device->integer_dot_signed && ggml_vk_src1_prec_allows_q8(output),
        &own,
        [](void * self, const tuner_pipeline * plan) { return static_cast<tuner::matmul_dispatch *>(self)->prepare(*plan); },
        [](void * self, const tuner_pipeline * plan) { static_cast<tuner::matmul_dispatch *>(self)->run(*plan); },
    };
    call.gpu.context = &services;

    const tuner_request request = tuner_matmul_request(tuner::target_name(device), &call);
    const tuner_choice  choice  = ggml_tuner_choose(&request, output->src[0]->name);
    return choice.kernel && choice.kernel->launch(&call) == 0;
}

static bool ggml_tuner_vulkan_attention(ggml_backend_vk_context * ctx, vk_context & subctx, ggml_tensor * output) {
    tuner_attention_call call;
    if (tuner::chosen<tuner::attention_choices> || !ggml_tuner_active() || !tuner_describe_attention(call, output)) {
        return false;
    }
    using tuner::attention_dispatch;
    attention_dispatch     own(ctx, subctx, output, call);
    tuner_vulkan_attention services = {
        &own,
        [](void * self, const tuner_attention_plan * plan) { return static_cast<attention_dispatch *>(self)->prepare(*plan); },
        [](void * self, const tuner_attention_plan * plan) { static_cast<attention_dispatch *>(self)->run(*plan); },
    };
    call.gpu.context = &services;

    const tuner_choice choice = tuner_choose_attention(tuner::target_name(ctx->device), call, output->src[1]->name);
    return choice.kernel && choice.kernel->launch(&call) == 0;
}

#endif
