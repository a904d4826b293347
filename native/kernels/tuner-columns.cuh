// The mma kernel's input: each unit of each column as 16-bit floats, in the order that the weights are unpacked in.
#pragma once

#include "tuner-gather.cuh"
#include "tuner-norm.cuh"
#include "tuner-siblings.cuh"
#include "tuner-unpack.cuh"

#include <type_traits>

namespace tuner {

constexpr int converted_unit_bytes = 2 * unit_values;

// A unit is eight halves of pieces, each with 16 bytes for every run. Columns that a warp always loads `together` have
// those next to each other.
template <int together> struct converted_input {
    uint4 * halves;
    float * factors;  // [column][unit]: what the sums of each are to be multiplied by
    int     units;
    int     copy_units;  // siblings of another type have a copy of their own

    static constexpr int half_stride = 4 * together;

    __device__ __forceinline__ converted_input copy(int index) const {
        return { halves + index * copy_units * (converted_unit_bytes / int(sizeof(uint4))), factors + index * copy_units, units, copy_units };
    }

    __device__ __forceinline__ uint4 * unit(unsigned column, int index) const {
        return halves + ((column / together * units + index) * 8 * together + column % together) * 4;
    }
};

template <typename Pair> __device__ __forceinline__ unsigned narrowed(float low, float high) {
    if constexpr (std::is_same_v<Pair, half2>) {
        return same_bits<unsigned>(__floats2half2_rn(low, high));
    } else {
        const auto upper_half = [](float value) { return unsigned(same_bits<uint16_t>(__float2bfloat16(value))); };
        return upper_half(low) | upper_half(high) << 16;
    }
}

// Of 32 lanes' values, none of them negative.
__device__ __forceinline__ unsigned largest_exponent(float value) {
#ifdef AMPERE_MMA_AVAILABLE
    return __reduce_max_sync(0xffffffff, __float_as_uint(value)) >> 23;
#else
#    pragma unroll
    for (int mask = 16; mask > 0; mask /= 2) {
        value = fmaxf(value, exchange(value, mask));
    }
    return __float_as_uint(value) >> 23;
#endif
}

template <int together> struct convert_args {
    const float *             input;
    converted_input<together> to;
    int                       k, columns;
    int                       warps_per_column;  // with a norm, whole blocks of them
    gather_args               gather;
    input_norm                norm;
};

// 32 lanes convert a unit. It is scaled by a power of two, to fill float16's range, and has zeros behind k.
// With experts, the first block gathers their slots instead.
template <typename Unpacker, bool routed, bool normed, int together>
__device__ __forceinline__ void convert_unit(const convert_args<together> & a, const converted_input<together> & to) {
    const int index = (int(blockIdx.x) - routed) * (blockDim.x / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
    const int column = index / a.warps_per_column, unit = index % a.warps_per_column, run = lane / 2 % 4;
    const auto load = [&](const float * from, int i) {
        const int at = unit * unit_values + Unpacker::position(run, 2 * i + lane / 16, lane / 8 % 2 * 2 + lane % 2);
        return at < a.k ? *reinterpret_cast<const float4 *>(from + at) : make_float4(0, 0, 0, 0);
    };
    [[maybe_unused]] float4 weights[2];
    if constexpr (normed) {
        weights[0] = load(a.norm.weights, 0), weights[1] = load(a.norm.weights, 1);
    }
    wait_for_previous_kernel();
    if (routed && blockIdx.x == 0) {
        gather_by_expert(a.gather);
        return;
    }
    if (column >= a.columns) {
        return;
    }
    const float * input    = a.input + int64_t(column) * a.k;
    float4        fours[2] = { load(input, 0), load(input, 1) };
    float         factor   = 1.0f;
    if constexpr (normed) {
        factor   = a.norm.factor_of(input, a.k);
        fours[0] = times(fours[0], weights[0]), fours[1] = times(fours[1], weights[1]);
    }
    const int   exponent = max(int(largest_exponent(fmaxf(largest(fours[0]), largest(fours[1])))), 16);
    const float scale    = __uint_as_float((268 - exponent) << 23);
    if (unit >= to.units) {
        return;
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
        using pair          = typename Unpacker::pair;
        const float4 v      = fours[i];
        const float  second = Unpacker::interleaved ? v.z : v.y, third = Unpacker::interleaved ? v.y : v.z;
        uint4 *      own    = to.unit(column, unit) + (4 * i + lane / 8) * to.half_stride + run;
        reinterpret_cast<uint2 *>(own)[lane % 2] =
            make_uint2(narrowed<pair>(v.x * scale, second * scale), narrowed<pair>(third * scale, v.w * scale));
    }
    if (lane == 0) {
        to.factors[column * to.units + unit] = factor * __uint_as_float((exponent - 14) << 23);
    }
}

template <bool routed, bool normed, int together, typename... Unpackers>
static __global__ void __launch_bounds__(1024) convert_columns(convert_args<together> a) {
    let_next_kernel_start();
    int copy = 0;
    ((copy++ == int(blockIdx.y) ? convert_unit<Unpackers, routed, normed>(a, a.to.copy(blockIdx.y)) : void()), ...);
}

}  // namespace tuner
