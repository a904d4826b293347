// The GPU kernel, broken in one way at a time.
#pragma once

#include "tuner-mmvq.cuh"

namespace faulty {

enum { right, wrong_mapping, skips_a_block, writes_nothing, writes_past_the_end, crashes, hangs, does_not_compile,
       reads_past_the_weights };

template <int fault> static __global__ void misbehave(float * output, const char * weights_end, int rows) {
    if (fault == writes_past_the_end) {
        output[rows] = 0;
    }
    if (fault == crashes) {
        *reinterpret_cast<volatile int *>(8) = 1;
    }
    // Bounded, so that the card is free again even if the worker cannot be killed.
    for (const long long start = clock64(); fault == hangs && clock64() - start < 40'000'000'000;) {
    }
    if (fault == reads_past_the_weights) {
        (void) *static_cast<const volatile char *>(weights_end);
    }
}

template <typename C> struct kernel : tuner::mmvq<C> {
    static_assert(C::fault != does_not_compile, "this kernel is meant not to compile");

    static int launch(const tuner_call * call) {
        if (C::fault == writes_nothing) {
            return 0;
        }
        const int     error = tuner::mmvq<C>::launch(call);
        const int64_t bytes = call->problem.rows * (call->problem.k / ggml_cuda_type_traits<C::type>::qk) * C::block_bytes;
        misbehave<C::fault><<<1, 1, 0, static_cast<cudaStream_t>(call->gpu.stream)>>>(
            call->output, static_cast<const char *>(call->weights) + bytes, int(call->problem.rows));
        return error;
    }
};

}  // namespace faulty
