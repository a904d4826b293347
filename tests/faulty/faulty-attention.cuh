// The attention kernel, broken in one way at a time.
#pragma once

#include "tuner-attend.cuh"

namespace tuner {

template <typename C> struct faulty_attention_config : C {
    static constexpr int nwarps = 2, lines = 4, eights = 1, in_flight = 2, blocks_per_cu = 16;
};

static __global__ void forget_peaks(float2 * weights) {
    weights[blockIdx.x].x = 0;
}

template <typename C> struct faulty_attention : attend<faulty_attention_config<C>> {
    using base = attend<faulty_attention_config<C>>;

    enum { right, drops_the_last_block, wrong_mask_edge, wrong_merge };

    static int64_t workspace_bytes(const tuner_attention_call * call) { return 2 * base::workspace_bytes(call); }

    static int launch(const tuner_attention_call * given) {
        tuner_attention_call call = *given;
        call.depth -= C::fault == drops_the_last_block ? TUNER_DEPTH_STEP : 0;
        // Every token has the edge of the first.
        call.mask.row   = C::fault == wrong_mask_edge ? 0 : call.mask.row;
        const int error = base::launch(&call);
        if (error || C::fault != wrong_merge) {
            return error;
        }
        const typename base::layout at(call, call.workspace);
        forget_peaks<<<at.lines * at.splits, 1, 0, static_cast<cudaStream_t>(call.gpu.stream)>>>(at.weights);
        return base::template join<1>(call.gpu, base::arguments(call, at), at.lines);
    }
};

}  // namespace tuner
