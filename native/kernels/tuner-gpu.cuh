// What differs between CUDA and HIP, and between GPU generations, for every kernel family.
#pragma once

#include "../ggml-cuda/common.cuh"
#include "tuner-matmul.h"

#if defined(GGML_CUDA_USE_PDL) && defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#    define TUNER_HOPPER_DEVICE_CODE
#endif

namespace tuner {

template <typename T> __host__ __device__ constexpr T divide_up(T n, T by) {
    return (n + by - 1) / by;
}

template <typename To, typename From> __device__ __forceinline__ To same_bits(From from) {
    static_assert(sizeof(To) == sizeof(From), "only the type changes");
    To to;
    memcpy(static_cast<void *>(&to), &from, sizeof(to));
    return to;
}

__device__ __forceinline__ float largest(float4 v) {
    return fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w)));
}

template <typename T> __device__ __forceinline__ T exchange(T value, int lane_mask) {
#ifdef GGML_USE_HIP
    return __shfl_xor(value, lane_mask);
#else
    return __shfl_xor_sync(0xffffffff, value, lane_mask);
#endif
}

// The same value, which the compiler can no longer work out again in every turn of a loop. The whole warp must call it.
__device__ __forceinline__ int kept(int value) {
    return exchange(value, 0);
}

// The sum over each aligned run of `width` lanes, in all of them. The whole warp must call it.
template <int width, typename T> __device__ __forceinline__ T lane_sum(T value) {
#pragma unroll
    for (int mask = width / 2; mask > 0; mask /= 2) {
        value += exchange(value, mask);
    }
    return value;
}

// Under dependent launch, nothing that an earlier kernel reads or writes may be touched before this.
__device__ __forceinline__ void wait_for_previous_kernel() {
#ifdef TUNER_HOPPER_DEVICE_CODE
    cudaGridDependencySynchronize();
#endif
}

__device__ __forceinline__ void let_next_kernel_start() {
#ifdef TUNER_HOPPER_DEVICE_CODE
    cudaTriggerProgrammaticLaunchCompletion();
#endif
}

// Asks for bytes [begin, end) of `buffer`, which lies in a 16-byte aligned tensor, in L2.
// Called by all `threads` of a block. L2 is coherent, so this is safe before wait_for_previous_kernel().
// AMD GPUs have no such instruction.
template <int threads>
__device__ __forceinline__ void prefetch([[maybe_unused]] const char * buffer, [[maybe_unused]] int64_t begin,
                                         [[maybe_unused]] int64_t end) {
#if defined(TUNER_HOPPER_DEVICE_CODE)
    constexpr int piece = 4096;
    // The instruction takes whole 16-byte units, and an expert need not start on one.
    const int64_t skew = reinterpret_cast<uintptr_t>(buffer) % 16;
    end                = ((end + skew) & ~int64_t(15)) - skew;
    for (int64_t at = ((begin + skew) & ~int64_t(15)) - skew + int64_t(threadIdx.x) * piece; at < end; at += threads * piece) {
        const int bytes = end - at < piece ? int(end - at) : piece;
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(buffer + at), "r"(bytes));
    }
#elif !defined(GGML_USE_HIP)
    constexpr int piece = 64;
    for (int64_t at = begin + int64_t(threadIdx.x) * piece; at < end; at += threads * piece) {
        asm volatile("prefetch.global.L2 [%0];" ::"l"(buffer + at));
    }
#endif
}

// For more dynamic shared memory than a block gets unasked. AMD GPUs need no asking.
template <typename Kernel> int allow_shared_bytes([[maybe_unused]] Kernel * kernel, [[maybe_unused]] size_t bytes) {
#ifdef GGML_USE_HIP
    return 0;
#else
    return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, int(bytes));
#endif
}

template <typename... Args>
int launch(const tuner_gpu & gpu, void (*kernel)(Args...), dim3 grid, int threads, size_t shared_bytes, Args... args) {
    const auto stream = static_cast<cudaStream_t>(gpu.stream);
#ifdef GGML_CUDA_USE_PDL
    if (gpu.dependent_launch) {
        cudaLaunchAttribute overlap                        = {};
        overlap.id                                         = cudaLaunchAttributeProgrammaticStreamSerialization;
        overlap.val.programmaticStreamSerializationAllowed = 1;
        const cudaLaunchConfig_t config                    = { grid, dim3(threads), shared_bytes, stream, &overlap, 1 };
        return cudaLaunchKernelEx(&config, kernel, args...);
    }
#endif
    kernel<<<grid, threads, shared_bytes, stream>>>(args...);
    return cudaGetLastError();
}

}  // namespace tuner
