// Where the mma kernel's blocks have split k, this adds up their sums and finishes them.
#pragma once

#include "tuner-epilogue.cuh"
#include "tuner-siblings.cuh"

namespace tuner {

struct mma_results {
    float *  output;
    float *  shared_output;
    float *  partial_sums;  // [split][matrix][slot][row]
    int      rows, slots, experts, splits;
    epilogue fused;
    routing  route;

    __device__ __forceinline__ void narrow_to(const matrix_part & part) {
        output = part.output, rows = part.rows;
        partial_sums += splits * slots * part.first_row;
    }

    // Of a [slot][row]. The shared expert's slots follow the others.
    __device__ __forceinline__ float * place(int index, bool shared) const {
        return shared ? shared_output + (index - route.slots * rows) : output + index;
    }
};

constexpr int join_parts_threads = 256;

// Adds the splits in a fixed order, so that the result is the same on every run. A thread has `width` rows of a slot.
template <bool gated, int width>
static __global__ void __launch_bounds__(join_parts_threads) join_parts(mma_results a, const matrix_parts parts) {
    struct alignas(4 * width) floats {
        float x[width];
    };

    const matrix_part & own = parts.own();
    a.narrow_to(own);
    constexpr int matrices = gated ? 2 : 1;
    const int     index = ((blockIdx.x - own.first_block) * join_parts_threads + threadIdx.x) * width, all = a.slots * a.rows;
    const int     slot = index / a.rows, row = index % a.rows;
    let_next_kernel_start();
    wait_for_previous_kernel();
    if (index >= all) {
        return;
    }
    const bool      shared = slot >= a.route.slots;
    const int       expert = a.experts && !shared ? a.route.expert(slot) : 0;
    epilogue::terms terms[width];
#pragma unroll
    for (int i = 0; i < width; ++i) {
        terms[i] = a.fused.load<gated>((a.experts ? expert * a.rows + row : index) + i, expert);
    }
    floats totals[matrices] = {};
#pragma unroll 4
    for (int split = 0; split < a.splits; ++split) {
#pragma unroll
        for (int m = 0; m < matrices; ++m) {
            const floats part = *reinterpret_cast<const floats *>(a.partial_sums + (split * matrices + m) * all + index);
#pragma unroll
            for (int i = 0; i < width; ++i) {
                totals[m].x[i] += part.x[i];
            }
        }
    }
    floats result;
#pragma unroll
    for (int i = 0; i < width; ++i) {
        result.x[i] = a.fused.apply<gated>(terms[i], totals[0].x[i], totals[matrices - 1].x[i]);
    }
    *reinterpret_cast<floats *>(a.place(index, shared)) = result;
}

}  // namespace tuner
