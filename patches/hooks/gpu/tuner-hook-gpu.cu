#include "../ggml-tuner/tuner-hook-gpu.cuh"

// With no record to serve, the build must not depend on internals that upstream may have changed since.
#ifdef TUNER_STOCK_ONLY

bool ggml_tuner_gpu_matmul(ggml_backend_cuda_context &, const ggml_tensor *, const ggml_tensor *, const ggml_tensor *,
                           ggml_tensor *, const ggml_cuda_mm_fusion_args_host *) {
    return false;
}

int ggml_tuner_gpu_fuse(ggml_backend_cuda_context &, ggml_cgraph *, int) {
    return 0;
}

bool ggml_tuner_gpu_graphs_stale(const void *) {
    return false;
}

void ggml_tuner_gpu_graph_begins(ggml_cgraph *) {}

#else

#include "common.cuh"
#include "ggml-backend-impl.h"

#include "../ggml-tuner/tuner-describe.h"
#include "../ggml-tuner/tuner-runs.h"
#include "../ggml-tuner/tuner-services.cuh"
#include "../ggml-tuner/tuner-upstream.h"

#include <algorithm>
#include <string>
#include <vector>

namespace {

// backend-architecture-compute units, as the tuner's device detection spells it.
std::string target_of(int device) {
    const auto & info = ggml_cuda_info().devices[device];
#ifdef GGML_USE_HIP
    char arch[16];
    snprintf(arch, sizeof(arch), "gfx%x", info.cc & 0xffff);
    bool overridden = false;
#    ifndef _WIN32
    // For every GPU, or for one node of the kernel driver's topology.
    for (int node = -1; node < 64; ++node) {
        const char * value = getenv(("HSA_OVERRIDE_GFX_VERSION" + (node < 0 ? "" : "_" + std::to_string(node))).c_str());
        overridden         = overridden || (value && *value);
    }
#    endif
    // From gfx10 on, the runtime counts workgroup processors of two compute units each.
    const int units = (info.cc & 0xffff) >= 0x1000 ? 2 * info.nsm : info.nsm;
    return std::string("hip-") + arch + (overridden ? "_override-" : "-") + std::to_string(units);
#else
    // A card also runs code that was compiled for an older architecture. No record was measured with that.
    const int         compiled = ggml_cuda_highest_compiled_arch(info.cc);
    const std::string older    = compiled == info.cc ? "" : "_as_sm_" + std::to_string(compiled / 10);
    return "cuda-sm_" + std::to_string(info.cc / 10) + older + "-" + std::to_string(info.nsm);
#endif
}

const char * target(int device) {
    static const std::vector<std::string> targets = [] {
        std::vector<std::string> all;
        for (int i = 0; i < ggml_cuda_info().device_count; ++i) {
            all.push_back(target_of(i));
        }
        return all;
    }();
    return targets[device].c_str();
}

bool dependent_launch([[maybe_unused]] int cc) {
#ifdef GGML_CUDA_USE_PDL
    static const bool allowed = !getenv("GGML_CUDA_PDL") || atoi(getenv("GGML_CUDA_PDL")) != 0;
    // Code that was compiled for an older architecture does not wait for the kernel ahead of it.
    return allowed && ggml_cuda_highest_compiled_arch(cc) >= GGML_CUDA_CC_HOPPER;
#else
    return false;
#endif
}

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

cudaEvent_t marks[2];

void mark(void * context, int which) {
    if (!marks[which]) {
        CUDA_CHECK(cudaEventCreateWithFlags(&marks[which], 0));
    }
    CUDA_CHECK(cudaEventRecord(marks[which], static_cast<ggml_backend_cuda_context *>(context)->stream()));
}

const tuner_stopwatch stopwatch = {
    [](void * context) { mark(context, 0); },
    [](void * context) {
        mark(context, 1);
        CUDA_CHECK(cudaEventSynchronize(marks[1]));
        float milliseconds = 0;
#ifdef GGML_USE_HIP
        CUDA_CHECK(hipEventElapsedTime(&milliseconds, marks[0], marks[1]));
#else
        CUDA_CHECK(cudaEventElapsedTime(&milliseconds, marks[0], marks[1]));
#endif
        return milliseconds / 1e3;
    },
    3,  // a direct run, the capture of the graph, and a replay
};

[[maybe_unused]] const bool stopwatch_offered = ggml_tuner_offer_stopwatch(&stopwatch);

// The nodes of the last run that no record served. Their own misses are part of that one.
thread_local std::vector<const ggml_tensor *> missed_run;

bool in_missed_run(const ggml_tensor * node) {
    return std::find(missed_run.begin(), missed_run.end(), node) != missed_run.end();
}

enum class answer { not_asked, miss, hit };

answer serve(ggml_backend_cuda_context & context, const ggml_tensor * weights, const ggml_tensor * input,
             const ggml_tensor * ids, ggml_tensor * output, const tuner_fusion * fusion) {
    // Weights that are split by rows over several devices have a buffer type of their own.
    if (!weights->buffer || weights->buffer->buft != ggml_backend_cuda_buffer_type(context.device)) {
        return answer::not_asked;
    }
    // MMQ reads the padding behind the last row. Behind weights that were only just copied here, that is not zeroed.
    if (ggml_backend_buffer_get_usage(weights->buffer) == GGML_BACKEND_BUFFER_USAGE_COMPUTE &&
        ggml_backend_buffer_get_alloc_size(weights->buffer, weights) != ggml_nbytes(weights)) {
        return answer::not_asked;
    }
    const ggml_tensor * matmul = fusion ? find_matmul(output, weights, 3) : output;
    tuner_call          call;
    if (!matmul || !tuner_describe(&call, matmul, weights, input, ids, output) || (fusion && !describe_fusion(call, *fusion))) {
        return answer::not_asked;
    }

    const auto & info  = ggml_cuda_info().devices[context.device];
    tuner_frame  frame = { context, weights, input, ids, output, call.problem };
    call.gpu           = { context.stream(), info.cc, info.nsm, info.warp_size, info.smpbo, dependent_launch(info.cc),
                           weights->op == GGML_OP_NONE, &frame, &upstream_services };

    const tuner_request request = tuner_matmul_request(target(context.device), &call);
    if (in_missed_run(output) && !ggml_tuner_choose(&request, nullptr).kernel) {
        return answer::not_asked;
    }
    const tuner_choice choice = ggml_tuner_choose(&request, weights->name);
    if (!choice.kernel) {
        return answer::miss;
    }
    ggml_cuda_pool_alloc<char> workspace(context.pool());
    call.workspace = choice.lent_workspace || choice.workspace_bytes == 0 ? choice.lent_workspace
                                                                          : workspace.alloc(choice.workspace_bytes);
    CUDA_CHECK(static_cast<cudaError_t>(choice.kernel->launch(&call)));
    return answer::hit;
}

}  // namespace

bool ggml_tuner_gpu_matmul(ggml_backend_cuda_context & context, const ggml_tensor * weights, const ggml_tensor * input,
                           const ggml_tensor * ids, ggml_tensor * output, const ggml_cuda_mm_fusion_args_host * fusion) {
    if (!ggml_tuner_active() || (fusion && !tuner_fusion_known)) {
        return false;
    }
    const tuner_fusion operands = fusion ? tuner_read_fusion(*fusion) : tuner_fusion{};
    return serve(context, weights, input, ids, output, fusion ? &operands : nullptr) == answer::hit;
}

int ggml_tuner_gpu_fuse(ggml_backend_cuda_context & context, ggml_cgraph * graph, int node) {
    static const bool disabled = getenv("GGML_CUDA_DISABLE_FUSION") && atoi(getenv("GGML_CUDA_DISABLE_FUSION"));
    const tuner_run   run      = disabled || !ggml_tuner_active() ? tuner_run{} : tuner_run_at(graph, node);
    if (run.nodes == 0) {
        return 0;
    }
    ggml_tensor * const * sources = run.matmul->src;
    const answer          given   = serve(context, sources[0], sources[1], sources[2], graph->nodes[node + run.nodes - 1], &run.fusion);
    if (given == answer::miss) {
        missed_run.assign(graph->nodes + node, graph->nodes + node + run.nodes);
    }
    return given == answer::hit ? run.nodes - 1 : 0;
}

bool ggml_tuner_gpu_graphs_stale(const void * context) {
    return ggml_tuner_table_changed(context);
}

void ggml_tuner_gpu_graph_begins(ggml_cgraph * graph) {
    walk = { graph, 0 };
    missed_run.clear();
}

#include "../ggml-tuner/tuner-entries-gpu.cuh"

#endif
