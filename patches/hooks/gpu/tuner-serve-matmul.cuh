// A matmul, with what is fused into it, on its way to the table.
#pragma once

#include "tuner-describe.h"
#include "tuner-moves.cuh"
#include "tuner-projections.h"
#include "tuner-services.cuh"
#include "tuner-serving.cuh"

namespace {

// A fused call's output is its last node; the matmul's own options lie a few nodes up.
const ggml_tensor * find_matmul(const ggml_tensor * node, const ggml_tensor * weights, int depth) {
    if (!node || depth < 0) {
        return nullptr;
    }
    if ((node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID) && node->src[0] == weights) {
        return node;
    }
    const ggml_tensor * found = find_matmul(node->src[1], weights, depth - 1);
    return found ? found : find_matmul(node->src[0], weights, depth - 1);
}

bool describe_fusion(tuner_call & call, const tuner_fusion & fusion) {
    bool       plain   = true;
    const auto operand = [&](const ggml_tensor * tensor, tuner_operand bit, int64_t floats) -> void * {
        if (!tensor) {
            return nullptr;
        }
        plain = plain && (floats ? tensor->type == GGML_TYPE_F32 && ggml_is_contiguous(tensor) &&
                                       ggml_nelements(tensor) == floats
                                 : tuner_is_plain(tensor));
        call.problem.operands |= bit;
        return tensor->data;
    };
    const tuner_problem & p      = call.problem;
    const int64_t         biases = p.rows * (p.experts ? p.experts : p.batch_min);
    const int64_t         scales = p.experts ? p.experts : 1;

    call.gate           = operand(fusion.gate, TUNER_GATE, 0);
    call.bias           = (const float *) operand(fusion.x_bias, TUNER_BIAS, biases);
    call.gate_bias      = (const float *) operand(fusion.gate_bias, TUNER_GATE_BIAS, biases);
    call.scale          = (const float *) operand(fusion.x_scale, TUNER_SCALE, scales);
    call.gate_scale     = (const float *) operand(fusion.gate_scale, TUNER_GATE_SCALE, scales);
    call.shared_weights = operand(fusion.shared_up, TUNER_SHARED_EXPERT, 0);
    call.shared_gate    = operand(fusion.shared_gate, TUNER_SHARED_EXPERT, 0);
    call.shared_output  = (float *) operand(fusion.shared_dst, TUNER_SHARED_EXPERT, p.rows * p.batch_min);
    if (fusion.gate) {
        call.problem.glu = ggml_glu_op_name(fusion.glu_op);
        call.glu_limit   = fusion.glu_limit;
    }
    return plain;
}

bool can_be_read_whole(const ggml_backend_cuda_context & context, const ggml_tensor * weights) {
    // Weights that are split by rows over several devices have a buffer type of their own.
    if (!weights->buffer || weights->buffer->buft != ggml_backend_cuda_buffer_type(context.device)) {
        return false;
    }
    // MMQ reads the padding behind the last row. Behind weights that were only just copied here, that is not zeroed.
    return ggml_backend_buffer_get_usage(weights->buffer) != GGML_BACKEND_BUFFER_USAGE_COMPUTE ||
           ggml_backend_buffer_get_alloc_size(weights->buffer, weights) == ggml_nbytes(weights);
}

// `make_room` is called once there is a kernel, and may change where the call writes.
template <typename F> answer ask(tuner_frame frame, tuner_call & call, const char * tensors, F make_room) {
    call.gpu                  = gpu_of(frame.backend, &frame);
    call.gpu.constant_weights = frame.weights->op == GGML_OP_NONE;
    call.gpu.upstream         = &upstream_services;

    const tuner_request request = tuner_matmul_request(target(frame.backend.device), &call);
    if (tuner_walk::current().missed.count(frame.output) && !ggml_tuner_choose(&request, nullptr).kernel) {
        return answer::not_asked;
    }
    const tuner_choice choice = ggml_tuner_choose(&request, tensors);
    if (!choice.kernel) {
        return answer::miss;
    }
    make_room();
    launch(frame.backend, choice, call);
    return answer::hit;
}

answer serve(ggml_backend_cuda_context & context, const ggml_tensor * weights, const ggml_tensor * input,
             const ggml_tensor * ids, ggml_tensor * output, const tuner_fusion * fusion) {
    const ggml_tensor * matmul = fusion ? find_matmul(output, weights, 3) : output;
    tuner_call          call;
    if (!can_be_read_whole(context, weights) || !matmul || !tuner_describe(&call, matmul, weights, input, ids, output) ||
        (fusion && !describe_fusion(call, *fusion))) {
        return answer::not_asked;
    }
    return ask({ context, weights, input, ids, output, call.problem }, call, weights->name, [] {});
}

answer serve(ggml_backend_cuda_context & context, const tuner_projections & group) {
    tuner_walk &        walk   = tuner_walk::current();
    ggml_tensor *       output = walk.graph->nodes[group.outputs[0].node];
    const ggml_tensor * matmul = group.gated.nodes ? group.gated.matmul : output;
    tuner_call          call;
    if (!can_be_read_whole(context, matmul->src[0]) || !tuner_describe(&call, matmul, matmul->src[0], group.input, nullptr, output) ||
        !describe_fusion(call, group.gated.fusion)) {
        return answer::not_asked;
    }
    if (group.norm) {
        call.problem.operands |= TUNER_NORM;
        call.norm         = static_cast<const float *>(group.norm->data);
        call.norm_epsilon = group.epsilon;
    }
    std::string siblings, names = matmul->src[0]->name;
    for (size_t i = 1; i < group.outputs.size(); ++i) {
        const ggml_tensor *own = walk.graph->nodes[group.outputs[i].node], *weights = own->src[0];
        if (!can_be_read_whole(context, weights)) {
            return answer::not_asked;
        }
        const char * type = ggml_type_name(weights->type);
        siblings += std::string("+") + type + "." + std::to_string(weights->ne[1]);
        names += std::string(",") + weights->name;
        call.siblings[call.sibling_count++] = { type, weights->ne[1], weights->nb[1], weights->data, nullptr };
    }
    call.problem.siblings = siblings.empty() ? nullptr : siblings.c_str();

    const answer given = ask({ context, matmul->src[0], group.input, nullptr, output, call.problem }, call, names.c_str(), [&] {
        for (size_t i = 0; i < group.outputs.size(); ++i) {
            (i ? call.siblings[i - 1].output : call.output) = static_cast<float *>(moves.place(context, group.outputs[i]));
            walk.launched.insert(walk.graph->nodes[group.outputs[i].node]);
        }
    });
    if (given == answer::miss) {
        walk.missed.insert(walk.graph->nodes + group.first, walk.graph->nodes + group.first + group.nodes);
        for (const tuner_early_result & own : group.outputs) {
            walk.missed.insert(walk.graph->nodes[own.node]);
        }
    }
    return given;
}

}  // namespace
