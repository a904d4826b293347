// A delta net's step, straight on its cache: each state is read once and written once.
//
// `lanes` neighbouring lanes hold one row of a head's state. They hold it for all sequences at once, and store none
// before they have loaded all, so the sequences may change slots.
#pragma once

#include "tuner-delta.h"
#include "tuner-gpu.cuh"

namespace tuner {

template <typename C> static __global__ void __launch_bounds__(C::threads) tuned_gated_delta_net(const tuner_delta_call a) {
    constexpr int size = C::head_size, quads = size / 4 / C::lanes, block_rows = C::threads / C::lanes;

    const int64_t rows = int64_t(a.heads) * size, first_row = int64_t(blockIdx.x) * block_rows;
    const int     row = int(first_row) + threadIdx.x / C::lanes, head = row / size, key_head = head % a.key_heads;
    const auto    own = [&](const float * begin) { return reinterpret_cast<const float4 *>(begin) + threadIdx.x % C::lanes; };
    // Those past the last repeat it, so that no branch lies between the loads.
    const auto    sequence = [&](int s) { return min(s, a.sequences - 1); };

    const float * old_states[C::sequences];
#pragma unroll
    for (int s = 0; s < C::sequences; ++s) {
        old_states[s] = a.cache + a.slots[sequence(s)] * rows * size;
        if (C::prefetch && s < a.sequences) {
            prefetch<C::threads>(reinterpret_cast<const char *>(old_states[s] + first_row * size), 0, block_rows * size * sizeof(float));
        }
    }
    wait_for_previous_kernel();
    let_next_kernel_start();

    float4 states[C::sequences][quads];
#pragma unroll
    for (int s = 0; s < C::sequences; ++s) {
#pragma unroll
        for (int i = 0; i < quads; ++i) {
            states[s][i] = own(old_states[s] + int64_t(row) * size)[i * C::lanes];
        }
    }
    float outputs[C::sequences];
#pragma unroll
    for (int s = 0; s < C::sequences; ++s) {
        const auto     of    = [&](const tuner_heads & all, int at) { return all.data + sequence(s) * all.sequence_stride + at * all.head_stride; };
        const auto     dot   = [](float4 x, float4 y) { return x.x * y.x + x.y * y.y + x.z * y.z + x.w * y.w; };
        const float    decay = expf(a.gates[sequence(s) * a.heads + head]), beta = a.betas[sequence(s) * a.heads + head];
        const float    value = of(a.values, head)[row % size];
        const float4 * query = own(of(a.queries, key_head));
        float4         key[quads];
        float          recalled = 0.0f, output = 0.0f;
#pragma unroll
        for (int i = 0; i < quads; ++i) {
            key[i] = own(of(a.keys, key_head))[i * C::lanes];
            recalled += dot(states[s][i], key[i]);
        }
        const float change = beta * (value - decay * lane_sum<C::lanes>(recalled));
#pragma unroll
        for (int i = 0; i < quads; ++i) {
            const float4 x = states[s][i], k = key[i];
            states[s][i]   = make_float4(decay * x.x + change * k.x, decay * x.y + change * k.y, decay * x.z + change * k.z, decay * x.w + change * k.w);
            output += dot(states[s][i], query[i * C::lanes]);
        }
        outputs[s] = lane_sum<C::lanes>(output) / sqrtf(size);
    }
#pragma unroll
    for (int s = 0; s < C::sequences; ++s) {
        if (s < a.sequences) {
#pragma unroll
            for (int i = 0; i < quads; ++i) {
                reinterpret_cast<float4 *>(a.new_states + (s * rows + row) * size)[threadIdx.x % C::lanes + i * C::lanes] = states[s][i];
            }
            if (threadIdx.x % C::lanes == 0) {
                a.output[s * rows + row] = outputs[s];
            }
        }
    }
}

template <typename C> struct in_place {
    static constexpr int block_rows = C::threads / C::lanes;

    static_assert(C::head_size % (4 * C::lanes) == 0 && C::head_size % block_rows == 0, "lanes and blocks divide a head evenly");

    static int64_t workspace_bytes(const tuner_delta_call * call) {
        return call->head_size == C::head_size && call->sequences <= C::sequences ? 0 : TUNER_DECLINE;
    }

    static int launch(const tuner_delta_call * call) {
        return tuner::launch(call->gpu, tuned_gated_delta_net<C>, dim3(call->heads * C::head_size / block_rows), C::threads, 0, *call);
    }
};

}  // namespace tuner
