// What the hooks of all ops share: the device's name and facts, the look-up, and the launch.
#pragma once

#include "../ggml-cuda/common.cuh"
#include "tuner-table.h"

#include <string>
#include <utility>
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

tuner_gpu gpu_of(ggml_backend_cuda_context & context, void * frame) {
    const auto & info = ggml_cuda_info().devices[context.device];
    return { context.stream(), info.cc, info.nsm, info.warp_size, info.smpbo, dependent_launch(info.cc), false, frame, nullptr };
}

// Whether one of our kernels may still be running when the next kernel starts.
thread_local bool ours_may_be_running = false;

template <typename Call> void launch(ggml_backend_cuda_context & context, const tuner_choice & choice, Call & call) {
    ggml_cuda_pool_alloc<char> workspace(context.pool());
    call.workspace = choice.lent_workspace || choice.workspace_bytes == 0 ? choice.lent_workspace
                                                                          : workspace.alloc(choice.workspace_bytes);
    CUDA_CHECK(static_cast<cudaError_t>(choice.kernel->launch(&call)));
    ours_may_be_running = call.gpu.dependent_launch;
}

#ifdef GGML_CUDA_USE_PDL
__global__ void wait_for_tuned_kernel() {
#    if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
    cudaTriggerProgrammaticLaunchCompletion();
#    endif
}
#endif

// Ahead of upstream's attention. nvcc moves the loads of its queries above its wait for the kernel before it. In stock
// that kernel writes the cache, and lets the next start only once the queries are there. Ours may write the queries too.
void finish_ours([[maybe_unused]] ggml_backend_cuda_context & context) {
#ifdef GGML_CUDA_USE_PDL
    if (std::exchange(ours_may_be_running, false)) {
        cudaLaunchAttribute overlap                        = {};
        overlap.id                                         = cudaLaunchAttributeProgrammaticStreamSerialization;
        overlap.val.programmaticStreamSerializationAllowed = 1;
        const cudaLaunchConfig_t config                    = { dim3(1), dim3(1), 0, context.stream(), &overlap, 1 };
        CUDA_CHECK(cudaLaunchKernelEx(&config, wait_for_tuned_kernel));
    }
#endif
}

enum class answer { not_asked, miss, hit };

}  // namespace
