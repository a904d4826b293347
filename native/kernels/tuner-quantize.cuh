// Activations to q8_1, the format that upstream's vec_dot functions read.
#pragma once

#include "tuner-gpu.cuh"

namespace tuner {

constexpr int values_per_quantizer = 8;
constexpr int quantizers_per_block = QK8_1 / values_per_quantizer;

// Adding 1.5 * 2^23 leaves the nearest integer in the low mantissa bits, without a conversion instruction.
__device__ __forceinline__ int round_and_pack(float4 v, float factor) {
    constexpr float shift = 12582912.0f;
    return (__float_as_uint(fmaf(v.x, factor, shift)) & 0xff) | (__float_as_uint(fmaf(v.y, factor, shift)) & 0xff) << 8 |
           (__float_as_uint(fmaf(v.z, factor, shift)) & 0xff) << 16 | __float_as_uint(fmaf(v.w, factor, shift)) << 24;
}

struct eight_floats {
    float4 low, high;

    static __device__ __forceinline__ eight_floats at(const float * from, int item) {
        return { reinterpret_cast<const float4 *>(from)[2 * item], reinterpret_cast<const float4 *>(from)[2 * item + 1] };
    }
};

// The whole warp must call it, with neighbouring items.
__device__ __forceinline__ void put_eight(const eight_floats & values, block_q8_1 * to, int item, bool wanted) {
    float peak = fmaxf(largest(values.low), largest(values.high));
#pragma unroll
    for (int mask = quantizers_per_block / 2; mask > 0; mask /= 2) {
        peak = fmaxf(peak, exchange(peak, mask));
    }
    const float step   = peak / 127.0f;
    const float factor = peak > 0.0f ? 127.0f / peak : 0.0f;
    const int   a      = round_and_pack(values.low, factor);
    const int   b      = round_and_pack(values.high, factor);
    const int   sum    = lane_sum<quantizers_per_block>(ggml_cuda_dp4a(a, 0x01010101, ggml_cuda_dp4a(b, 0x01010101, 0)));
    if (wanted) {
        block_q8_1 & block = to[item / quantizers_per_block];
        const int    part  = item % quantizers_per_block;
        reinterpret_cast<int *>(block.qs)[2 * part]     = a;
        reinterpret_cast<int *>(block.qs)[2 * part + 1] = b;
        if (part == 0) {
            block.ds = __floats2half2_rn(step, step * sum);
        }
    }
}

// Quantizes `n` values with all `threads` of the block; each thread keeps `depth` loads in flight.
template <int threads, int depth> __device__ __forceinline__ void quantize(const float * from, block_q8_1 * to, int n) {
    const int items = n / values_per_quantizer;
    for (int first = 0; first < items; first += threads * depth) {
        eight_floats values[depth];
#pragma unroll
        for (int i = 0; i < depth; ++i) {
            values[i] = eight_floats::at(from, min(first + i * threads + int(threadIdx.x), items - 1));
        }
#pragma unroll
        for (int i = 0; i < depth; ++i) {
            if (first + i * threads >= items) {
                break;
            }
            const int item = first + i * threads + int(threadIdx.x);
            put_eight(values[i], to, item, item < items);
        }
    }
}

constexpr int quantize_threads = 128;
constexpr int quantize_span    = quantize_threads * values_per_quantizer;

static __global__ void __launch_bounds__(quantize_threads) quantize_input(const float * from, block_q8_1 * to, int n) {
    let_next_kernel_start();
    wait_for_previous_kernel();
    const int first = blockIdx.x * quantize_span;
    quantize<quantize_threads, 1>(from + first, to + first / QK8_1, min(quantize_span, n - first));
}

}  // namespace tuner
