// A plain product for Q8_0, with a wave of the device to each row. It takes a wave to have C::lanes when it adds up.
#pragma once

#include "tuner-gpu.cuh"

namespace tuner {

template <int lanes> static __global__ void sum_row(const block_q8_0 * weights, const float * input, float * output, int k) {
    float sum = 0.0f;
    for (int i = threadIdx.x; i < k; i += blockDim.x) {
        const block_q8_0 & block = weights[(blockIdx.x * k + i) / QK8_0];
        sum += float(block.d) * block.qs[i % QK8_0] * input[i];
    }
    sum = lane_sum<lanes>(sum);
    if (threadIdx.x == 0) {
        output[blockIdx.x] = sum;
    }
}

template <typename C> struct one_wave {
    static int64_t workspace_bytes(const tuner_call *) { return 0; }

    static int launch(const tuner_call * call) {
        return tuner::launch(call->gpu, sum_row<C::lanes>, call->problem.rows, call->gpu.warp_size, 0,
                             static_cast<const block_q8_0 *>(call->weights), call->input, call->output, int(call->problem.k));
    }
};

}  // namespace tuner
