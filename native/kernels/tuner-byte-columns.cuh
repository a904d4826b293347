// The int8 kernel's input: bytes with a step for each group of 32, as in stock, in the order that lanes load them in.
#pragma once

#include "tuner-bytes.cuh"
#include "tuner-gather.cuh"
#include "tuner-quantize.cuh"

namespace tuner {

// One unit of one column.
struct alignas(16) byte_unit {
    uint2    quants[4][4][2];  // [run][lane][group]: both sides
    float    steps[8];
    unsigned sums[8];  // of each group's values, for a matrix instruction on TF32
};

// The instruction cuts the rest of the mantissa off.
__device__ __forceinline__ unsigned rounded_to_tf32(float value) {
    return __float_as_uint(value) + 0x1000;
}

struct byte_columns_args {
    const float * input;
    byte_unit *   to;  // [unit][column]
    int           k, units, columns;
    gather_args   gather;
};

// 32 lanes quantize a unit, which has zeros behind k. With experts, the first block gathers their slots instead.
template <bool routed> static __global__ void __launch_bounds__(1024) quantize_columns(byte_columns_args a) {
    let_next_kernel_start();
    wait_for_previous_kernel();
    if (routed && blockIdx.x == 0) {
        gather_by_expert(a.gather);
        return;
    }
    const int index = (int(blockIdx.x) - routed) * (blockDim.x / 32) + threadIdx.x / 32, group = threadIdx.x % 32 / 4, lane = threadIdx.x % 4;
    const int column = index / a.units, first = index % a.units * unit_values + group * group_values;
    if (column >= a.columns) {
        return;
    }
    const float4 * from = reinterpret_cast<const float4 *>(a.input + int64_t(column) * a.k + first) + lane;
    const float4   none = make_float4(0, 0, 0, 0), low = first < a.k ? from[0] : none, high = first < a.k ? from[4] : none;

    float peak = fmaxf(largest(low), largest(high));
    peak       = fmaxf(peak, exchange(peak, 1));
    peak       = fmaxf(peak, exchange(peak, 2));
    const float step = peak / 127.0f, factor = peak > 0.0f ? 127.0f / peak : 0.0f;
    const int   sides[] = { round_and_pack(low, factor), round_and_pack(high, factor) };
    const int   sum     = lane_sum<4>(ggml_cuda_dp4a(sides[0], 0x01010101, ggml_cuda_dp4a(sides[1], 0x01010101, 0)));

    byte_unit & own                        = a.to[index % a.units * a.columns + column];
    own.quants[group / 2][lane][group % 2] = make_uint2(sides[0], sides[1]);
    if (lane == 0) {
        own.steps[group] = step, own.sums[group] = rounded_to_tf32(step * sum);
    }
}

}  // namespace tuner
