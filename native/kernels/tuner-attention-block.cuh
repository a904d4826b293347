// What the attention kernels share: a block's part of the work, the steps that its mask leaves, and merging the results.
//
// A line is one head of one token. A block has a tile of the lines that share a KV head, so it reads the cache once for
// all of them. The cache is cut into steps, which the splits take in turn. Logits are in units of log 2.
#pragma once

#include "tuner-attention.h"
#include "tuner-cache.cuh"

namespace tuner {

constexpr float log2_e = 1.4426950409f;
// Finite, so that a line which has seen nothing yet gives no NaN.
constexpr float lowest_logit = -1e30f;
constexpr int   most_steps   = 1024;

struct attention_args {
    tuner_strided   queries, keys, values, mask;
    const int32_t * cells;
    const float *   sinks;
    float *         output;
    float4 *        split_values;  // [line][split][four]
    float2 *        split_weights; // [line][split]: peak and sum
    int             heads, kv_heads, group, tokens, depth, splits;
    float           scale;
    bool            constant_mask;
};

// Four values of a line, over some of the cache. `sum` and `values` are relative to 2^peak.
struct partial_line {
    float  peak = lowest_logit, sum = 0.0f;
    float4 values = make_float4(0.0f, 0.0f, 0.0f, 0.0f);

    __device__ __forceinline__ void add(float2 weight, float4 more) {
        const float top = fmaxf(peak, weight.x), own = exp2f(peak - top), other = exp2f(weight.x - top);
        values = make_float4(values.x * own + more.x * other, values.y * own + more.y * other, values.z * own + more.z * other,
                             values.w * own + more.w * other);
        peak = top, sum = sum * own + weight.y * other;
    }
};

// What the values of a whole line are multiplied by.
__device__ __forceinline__ float final_factor(const attention_args & a, int line, float peak, float sum) {
    const float sink = a.sinks ? a.sinks[line % a.heads] * log2_e : lowest_logit;
    const float top = fmaxf(peak, sink), own = exp2f(peak - top), all = sum * own + (a.sinks ? exp2f(sink - top) : 0.0f);
    return all > 0.0f ? own / all : 0.0f;
}

template <int head_size> __device__ __forceinline__ void write_line(const attention_args & a, int line, int four, const partial_line & whole) {
    const float    factor = final_factor(a, line, whole.peak, whole.sum);
    const float4 & v      = whole.values;
    reinterpret_cast<float4 *>(a.output)[line * (head_size / 4) + four] = make_float4(v.x * factor, v.y * factor, v.z * factor, v.w * factor);
}

template <int threads, int head_size, int tile_lines, int step_cells> class attention_block {
public:
    const int kv_head, first_line, lines, steps;

    // Later tokens see more of the cache, so their tiles go first.
    __device__ __forceinline__ explicit attention_block(const attention_args & args) :
        kv_head(blockIdx.x % args.kv_heads), first_line((gridDim.x - 1 - blockIdx.x) / args.kv_heads * tile_lines),
        lines(min(args.tokens * args.group - first_line, tile_lines)), steps(divide_up<int>(args.depth / step_cells - blockIdx.y, args.splits)), a(args) {}

    // Lines past the end are the last one again.
    __device__ __forceinline__ int token(int line) const { return (first_line + min(line, lines - 1)) / a.group; }

    __device__ __forceinline__ int head(int line) const { return kv_head * a.group + (first_line + min(line, lines - 1)) % a.group; }

    __device__ __forceinline__ int output_line(int line) const { return (blockIdx.z * a.tokens + token(line)) * a.heads + head(line); }

    __device__ __forceinline__ const float * query(int line) const {
        return reinterpret_cast<const float *>(a.queries.data + blockIdx.z * a.queries.sequence + token(line) * a.queries.row + head(line) * a.queries.head);
    }

    __device__ __forceinline__ const half * mask(int of_token) const {
        return reinterpret_cast<const half *>(a.mask.data + blockIdx.z * a.mask.sequence + of_token * a.mask.row);
    }

    __device__ __forceinline__ int first_cell(int step) const { return (step * a.splits + blockIdx.y) * step_cells; }

    // A negative row is padding, and masked.
    __device__ __forceinline__ int row_of(int cell) const { return a.cells ? max(a.cells[int64_t(blockIdx.z) * a.depth + cell], 0) : cell; }

    __device__ __forceinline__ const char * first_row(const tuner_strided & cache) const {
        return cache.data + blockIdx.z * cache.sequence + kv_head * cache.head;
    }

    // Reads the mask, and waits for the kernel ahead. Meanwhile the first step's rows come into L2.
    __device__ __forceinline__ void begin([[maybe_unused]] int key_bytes, [[maybe_unused]] int value_bytes) const {
        if (!a.constant_mask) {
            wait_for_previous_kernel();
        }
#ifndef GGML_USE_HIP
        constexpr int pieces = divide_up(2 * head_size, 128);
        for (int i = threadIdx.x; i < step_cells * pieces; i += threads) {
            const int row = row_of(first_cell(0) + i / pieces), at = i % pieces * 128;
            asm volatile("prefetch.global.L2 [%0];" ::"l"(first_row(a.keys) + row * a.keys.row + min(at, key_bytes - 1)));
            asm volatile("prefetch.global.L2 [%0];" ::"l"(first_row(a.values) + row * a.values.row + min(at, value_bytes - 1)));
        }
#endif
        for (int step = threadIdx.x; step < steps; step += threads) {
            flags(0)[step] = flags(1)[step] = false;
        }
        __syncthreads();
        constexpr int      eights = step_cells / 8;
        constexpr unsigned hidden = 0xfc00fc00;
        for (int of_token = token(0); of_token <= token(lines - 1); of_token += at_once) {
            for (int i = threadIdx.x; i < steps * eights; i += threads) {
                unsigned seen = 0, added = 0;
#pragma unroll
                for (int t = 0; t < at_once; ++t) {
                    const uint4 m = reinterpret_cast<const uint4 *>(mask(min(of_token + t, token(lines - 1))) + first_cell(i / eights))[i % eights];
                    seen |= (m.x ^ hidden) | (m.y ^ hidden) | (m.z ^ hidden) | (m.w ^ hidden), added |= m.x | m.y | m.z | m.w;
                }
                if (seen) {
                    flags(0)[i / eights] = true;
                }
                if (added) {
                    flags(1)[i / eights] = true;
                }
            }
        }
        __syncthreads();
        wait_for_previous_kernel();
        let_next_kernel_start();
    }

    // The first step from this one on of which a line sees anything, or `steps`.
    __device__ __forceinline__ int next_seen(int step) const {
        while (step < steps && !flags(0)[step]) {
            ++step;
        }
        return min(step, steps);
    }

    __device__ __forceinline__ bool is_masked(int step) const { return flags(1)[step]; }

    __device__ __forceinline__ int split_of(int line) const { return output_line(line) * a.splits + blockIdx.y; }

    // Merges `parts` results for each line, which lie in shared memory as [part][line], and hands them in.
    template <int parts, int stride> __device__ __forceinline__ void merge(const float2 * weights, const float * values) const {
        for (int i = threadIdx.x; i < lines * (head_size / 4); i += threads) {
            const int    line = i / (head_size / 4), four = i % (head_size / 4);
            partial_line all;
#pragma unroll
            for (int part = 0; part < parts; ++part) {
                all.add(weights[part * tile_lines + line], reinterpret_cast<const float4 *>(values + (part * tile_lines + line) * stride)[four]);
            }
            if (a.splits == 1) {
                write_line<head_size>(a, output_line(line), four, all);
            } else {
                a.split_values[int64_t(split_of(line)) * (head_size / 4) + four] = all.values;
                if (four == 0) {
                    a.split_weights[split_of(line)] = make_float2(all.peak, all.sum);
                }
            }
        }
    }

private:
    static constexpr int at_once = tile_lines > 32 ? 16 : tile_lines > 16 ? 4 : 1;

    // For each step, whether a line sees any of it, and whether the mask is anything but zeros there.
    static __device__ __forceinline__ bool * flags(int which) {
        __shared__ bool all[2][most_steps];
        return all[which];
    }

    const attention_args & a;
};

constexpr int join_attention_threads = 256;

// A line's splits are shared out among `teams` teams of threads. Their order is fixed, so every run gives the same.
template <int head_size, int teams> static __global__ void __launch_bounds__(join_attention_threads) join_attention(attention_args a, int lines) {
    constexpr int fours = head_size / 4, block_lines = join_attention_threads / (fours * teams);
    const int     four = threadIdx.x % fours, team = threadIdx.x / fours % teams, own = threadIdx.x / fours / teams;
    const int     line = blockIdx.x * block_lines + own;
    const bool    live = own < block_lines && line < lines;
    wait_for_previous_kernel();
    let_next_kernel_start();
    partial_line all;
#pragma unroll 4
    for (int split = team; live && split < a.splits; split += teams) {
        all.add(a.split_weights[line * a.splits + split], a.split_values[int64_t(line * a.splits + split) * fours + four]);
    }
    if constexpr (teams > 1) {
        __shared__ float4 values[join_attention_threads];
        __shared__ float2 weights[join_attention_threads];
        values[threadIdx.x] = all.values, weights[threadIdx.x] = make_float2(all.peak, all.sum);
        __syncthreads();
        for (int other = 1; live && team == 0 && other < teams; ++other) {
            all.add(weights[threadIdx.x + other * fours], values[threadIdx.x + other * fours]);
        }
    }
    if (live && team == 0) {
        write_line<head_size>(a, line, four, all);
    }
}

}  // namespace tuner
