// A plain delta net with a thread for each column of a row's states, and its faults in the order of DELTA_FAULTS.
#pragma once

#include "tuner-delta.h"
#include "tuner-gpu.cuh"

namespace tuner {

template <typename C> static __global__ void faulty_delta_net(const tuner_delta_call a) {
    constexpr int most = 8;
    const int     size = a.head_size, row = blockIdx.x, rows = gridDim.x, head = row / size, column = threadIdx.x;
    const int     key_head = C::fault == 3 ? head / (a.heads / a.key_heads) : head % a.key_heads;
    wait_for_previous_kernel();

    __shared__ float states[most][256];
    const auto load = [&](int s) {
        const float * slot = C::fault == 2 ? a.new_states + s * rows * size : a.cache + a.slots[s] * rows * size;
        states[s][column]  = slot[row * size + column] * expf(a.gates[s * a.heads + head]);
    };
    for (int s = 0; s < a.sequences; ++s) {
        load(s);
    }
    for (int s = 0; s < a.sequences; ++s) {
        if (C::fault == 1) {
            load(s);
        }
        __syncthreads();
        const auto of = [&](const tuner_heads & all, int at) { return all.data + s * all.sequence_stride + at * all.head_stride; };
        float recalled = 0.0f, asked = 0.0f, alike = 0.0f;
        for (int i = 0; i < size; ++i) {
            recalled += states[s][i] * of(a.keys, key_head)[i];
            asked += states[s][i] * of(a.queries, key_head)[i];
            alike += of(a.keys, key_head)[i] * of(a.queries, key_head)[i];
        }
        const float change = a.betas[s * a.heads + head] * (of(a.values, head)[row % size] - recalled);
        a.new_states[(s * rows + row) * size + column] = states[s][column] + change * of(a.keys, key_head)[column];
        a.output[s * rows + row]                       = (asked + change * alike) / sqrtf(size);
    }
}

template <typename C> struct faulty_delta {
    static int64_t workspace_bytes(const tuner_delta_call *) { return 0; }

    static int launch(const tuner_delta_call * call) {
        return tuner::launch(call->gpu, faulty_delta_net<C>, dim3(call->heads * call->head_size), call->head_size, 0, *call);
    }
};

}  // namespace tuner
