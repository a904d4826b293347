// For solvers that serve a fused problem as a sequence: plain products first, then the epilogue over their sums.
#pragma once

#include "tuner-epilogue.cuh"

namespace tuner {

// Hands out aligned parts of the workspace. Without a base, it only measures.
struct carver {
    char *  base = nullptr;
    int64_t used = 0;

    template <typename T> T * take(int64_t count) {
        T * part = base && count ? reinterpret_cast<T *>(base + used) : nullptr;
        used += divide_up<int64_t>(count * sizeof(T), 256) * 256;
        return part;
    }
};

inline bool can_run_unfused(const tuner_problem & p) {
    return glu_named(p.glu) != glu::unknown && !(p.operands & (TUNER_SHARED_EXPERT | TUNER_NORM)) && !p.siblings;
}

// Where the plain products go. A dense bias may be the output's own memory, which they must then not overwrite.
struct plain_sums {
    float *weights, *gate;

    static plain_sums of(const tuner_call & call, carver & parts) {
        const int64_t count = tuner_slots(&call.problem) * call.problem.rows;
        const bool    apart = !call.problem.experts && (call.bias || call.gate_bias);
        return { apart ? parts.take<float>(count) : call.output, parts.take<float>(call.gate ? count : 0) };
    }
};

constexpr int finish_threads = 256, finish_depth = 4;

template <bool gated>
static __global__ void __launch_bounds__(finish_threads)
    finish_sums(epilogue fused, routing route, float * output, plain_sums sums, int rows) {
    wait_for_previous_kernel();
    for (int slot = blockIdx.y; slot < route.slots; slot += gridDim.y) {
        const int     expert = route.ids ? route.expert(slot) : 0;
        const int     first  = blockIdx.x * finish_threads * finish_depth + threadIdx.x;
        const int64_t column = int64_t(slot) * rows;
        float         up[finish_depth], gate[finish_depth] = {};
#pragma unroll
        for (int i = 0; i < finish_depth; ++i) {
            const int row = min(first + i * finish_threads, rows - 1);
            up[i]         = first + i * finish_threads < rows ? sums.weights[column + row] : 0.0f;
            gate[i]       = gated ? sums.gate[column + row] : 0.0f;
        }
#pragma unroll
        for (int i = 0; i < finish_depth; ++i) {
            if (const int row = first + i * finish_threads; row < rows) {
                const epilogue::terms terms = fused.load<gated>(int64_t(route.ids ? expert : slot) * rows + row, expert);
                output[column + row]        = fused.apply<gated>(terms, up[i], gate[i]);
            }
        }
    }
}

inline int finish(const tuner_call & call, plain_sums sums) {
    if ((call.problem.operands & ~TUNER_EXPERT_INPUTS) == 0) {
        return 0;
    }
    const routing route = routing::of(call);
    const int     rows  = int(call.problem.rows);
    const dim3    grid(divide_up(rows, finish_threads * finish_depth), std::min(route.slots, 65535));
    return launch(call.gpu, call.gate ? finish_sums<true> : finish_sums<false>, grid, finish_threads, 0,
                  epilogue::of(call), route, call.output, sums, rows);
}

}  // namespace tuner
