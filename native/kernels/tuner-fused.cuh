// What the source that is generated for a run of small nodes is made of.
//
// A team, which is 32 lanes or a whole block, computes one tile of a result. Each of its lanes keeps some of the tile's
// columns in registers.
#pragma once

#include "tuner-gpu.cuh"
#include "tuner-nodes.h"

#include <cmath>
#include <cstring>
#include <iterator>

namespace tuner {

template <int items, int numbers> struct fused_args {
    char *  data[items];
    int64_t strides[items];
    float   number[numbers + 1];

    // A token's part, or a row of a table or a cache.
    template <typename T = float> __device__ __forceinline__ T * at(int item, int64_t row = blockIdx.y) const {
        return reinterpret_cast<T *>(data[item] + row * strides[item]);
    }
};

template <int count> struct held_floats {
    float x[count];

    __device__ __forceinline__ float operator[](int i) const { return x[i]; }
};

// `F` takes a column, and its place among the lane's.
template <int size> struct team {
    static __device__ __forceinline__ unsigned lane() { return threadIdx.x % size; }

    // Lanes past the end have the last column again.
    template <int width, typename F> static __device__ __forceinline__ auto each(F value) {
        held_floats<divide_up(width, size)> own;
#pragma unroll
        for (int i = 0; i < divide_up(width, size); ++i) {
            own.x[i] = value((i + 1) * size <= width ? lane() + i * size : min(lane() + i * size, unsigned(width - 1)), i);
        }
        return own;
    }

    template <int width, typename F> static __device__ __forceinline__ void once_each(F use) {
#pragma unroll
        for (int i = 0; i < divide_up(width, size); ++i) {
            if ((i + 1) * size <= width || lane() + i * size < width) {
                use(lane() + i * size, i);
            }
        }
    }

    // Each `F` has shared memory of its own, so one barrier is enough.
    template <int width, typename F> static __device__ __forceinline__ float sum(F term) {
        float own = 0.0f;
        once_each<width>([&](unsigned column, int i) { own += term(column, i); });
        own = lane_sum<32>(own);
        if constexpr (size > 32) {
            __shared__ float parts[size / 32];
            if (lane() % 32 == 0) {
                parts[lane() / 32] = own;
            }
            __syncthreads();
            own = lane_sum<32>(lane() % 32 < size / 32 ? parts[lane() % 32] : 0.0f);
        }
        return own;
    }
};

// The orthonormal Walsh-Hadamard transform of a row that 32 lanes hold.
template <int count> __device__ __forceinline__ held_floats<count> hadamard(held_floats<count> row) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
        row.x[i] *= rsqrtf(32.0f * count);
#pragma unroll
        for (int mask = 1; mask < 32; mask *= 2) {
            const float other = exchange(row.x[i], mask);
            row.x[i]          = threadIdx.x & mask ? other - row.x[i] : other + row.x[i];
        }
    }
#pragma unroll
    for (int apart = 1; apart < count; apart *= 2) {
#pragma unroll
        for (int i = 0; i < count; ++i) {
            if (!(i & apart)) {
                const float first = row.x[i], second = row.x[i + apart];
                row.x[i] = first + second, row.x[i + apart] = first - second;
            }
        }
    }
    return row;
}

__device__ __forceinline__ float sigmoid(float x) {
    return 1.0f / (1.0f + expf(-x));
}

__device__ __forceinline__ float silu(float x) {
    return x * sigmoid(x);
}

__device__ __forceinline__ float gelu(float x) {
    return x * sigmoid(1.5957691216f * x * (1.0f + 0.044715f * x * x));
}

__device__ __forceinline__ float softplus(float x) {
    return x > 20.0f ? x : log1pf(expf(x));
}

// RoPE with YaRN. Its six numbers are the ratio between neighbouring frequencies, their scale, the weight of the ramp,
// where that begins and ends, and the magnitude.
struct rotation {
    static void prepare(const int32_t * parameters, float * to) {
        const int rotated = parameters[1], trained = parameters[4];
        float     given[6];
        std::memcpy(given, parameters + 5, sizeof(given));
        const auto [base, scale, ramp, magnitude, fast, slow] = given;
        const auto pair_with = [&, base = base](float turns) { return rotated * logf(trained / (turns * 2 * 3.14159265f)) / (2 * logf(base)); };
        const bool rounds    = parameters[3] == 0;
        const float from = rounds ? floorf(pair_with(fast)) : pair_with(fast), until = rounds ? ceilf(pair_with(slow)) : pair_with(slow);
        to[0] = powf(base, -2.0f / rotated), to[1] = scale, to[2] = ramp;
        to[3] = ramp ? fmaxf(from, 0) : 0, to[4] = ramp ? fminf(until, rotated - 1) : 1;
        to[5] = ramp ? magnitude * (1.0f + 0.1f * logf(1.0f / scale)) : magnitude;
    }

    // `partner` is the pair's other value, negated if that is the second.
    static __device__ __forceinline__ float of(float own, float partner, int position, unsigned pair, float divisor, const float * n) {
        const float plain = position * powf(n[0], float(pair)) / divisor;
        const float mix   = (1.0f - fminf(fmaxf((pair - n[3]) / fmaxf(n[4] - n[3], 0.001f), 0.0f), 1.0f)) * n[2];
        const float angle = n[1] * plain * (1.0f - mix) + plain * mix;
        return (own * cosf(angle) + partner * sinf(angle)) * n[5];
    }

    // Which of a token's four positions turns a pair.
    template <bool interleaved, int time, int height, int width, int extra> static __device__ __forceinline__ unsigned section(unsigned pair) {
        const int at = pair % (time + height + width + extra);
        if constexpr (interleaved) {
            return at < 3 * (at % 3 == 0 ? time : at % 3 == 1 ? height : width) ? at % 3 : 3;
        } else {
            return (at >= time) + (at >= time + height) + (at >= time + height + width);
        }
    }
};

// These write one value of a row. For blocks, 32 lanes must call them with 32 neighbouring columns.

template <typename T> __device__ __forceinline__ void put(T * row, unsigned column, float value, bool wanted) {
    if (wanted) {
        row[column] = T(value);
    }
}

__device__ __forceinline__ void put(nv_bfloat16 * row, unsigned column, float value, bool wanted) {
    if (wanted) {
        row[column] = __float2bfloat16(value);
    }
}

// With its sign.
__device__ __forceinline__ float furthest_from_zero(float value) {
#pragma unroll
    for (int mask = 16; mask > 0; mask /= 2) {
        const float other = exchange(value, mask);
        value             = fabsf(other) > fabsf(value) || (fabsf(other) == fabsf(value) && other > value) ? other : value;
    }
    return value;
}

__device__ __forceinline__ void put(block_q8_0 * row, unsigned column, float value, bool wanted) {
    const float step = fabsf(furthest_from_zero(value)) / 127.0f;
    if (wanted) {
        row[column / 32].qs[column % 32] = int8_t(roundf(step ? value / step : 0.0f));
        row[column / 32].d               = __float2half(step);
    }
}

__device__ __forceinline__ void put(block_q4_0 * row, unsigned column, float value, bool wanted) {
    const float step = furthest_from_zero(value) / -8.0f;
    const int   own = min(int((step ? value / step : 0.0f) + 8.5f), 15), upper = exchange(own, 16);
    if (wanted && column % 32 < 16) {
        row[column / 32].qs[column % 32] = uint8_t(own | upper << 4);
        row[column / 32].d               = __float2half(step);
    }
}

template <typename C> static __global__ void __launch_bounds__(C::threads) tuned_nodes(const typename C::args a) {
    C::run(a);
}

// Not sooner: upstream's kernels may count on everything before this one having finished when they start.
__device__ __forceinline__ void begin_reading() {
    wait_for_previous_kernel();
    let_next_kernel_start();
}

template <typename C> struct fused {
    static int64_t workspace_bytes(const tuner_nodes_call * call) { return std::strcmp(call->program, C::program) == 0 ? 0 : TUNER_DECLINE; }

    static int launch(const tuner_nodes_call * call) {
        typename C::args a = {};
        for (size_t i = 0; i < std::size(a.data); ++i) {
            a.data[i] = call->items[i].data, a.strides[i] = call->items[i].stride;
        }
        C::prepare(call->items, a.number);
        return tuner::launch(call->gpu, tuned_nodes<C>, dim3(C::blocks, unsigned(call->tokens)), C::threads, 0, a);
    }
};

}  // namespace tuner
