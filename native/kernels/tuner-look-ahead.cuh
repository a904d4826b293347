// Between a model's matmuls lie small kernels that leave the memory idle. A matmul can fill that time, by asking L2 for
// the weights of those that follow.
#pragma once

#include "tuner-gpu.cuh"

namespace tuner {

struct look_ahead {
    static constexpr int most = 4;

    tuner_span spans[most];

    // The first `bytes` of what is coming.
    static look_ahead of(const tuner_gpu & gpu, int64_t bytes) {
        look_ahead ahead = {};
        const int  found = bytes ? gpu.upstream->upcoming_weights(gpu.context, ahead.spans, most) : 0;
        for (int i = 0; i < most; ++i) {
            ahead.spans[i].bytes = i < found ? std::min(ahead.spans[i].bytes, bytes) : 0;
            bytes -= ahead.spans[i].bytes;
        }
        return ahead;
    }

    // Each block of the grid asks for its share, with all its `threads`.
    template <int threads> __device__ __forceinline__ void request() const {
        const unsigned blocks = gridDim.x * gridDim.y * gridDim.z;
        const unsigned block  = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
#pragma unroll
        for (int i = 0; i < most; ++i) {
            const unsigned bytes = unsigned(spans[i].bytes), share = divide_up(bytes / 128, blocks) * 128;
            prefetch<threads>(spans[i].data, min(block * share, bytes), min((block + 1) * share, bytes));
        }
    }
};

}  // namespace tuner
