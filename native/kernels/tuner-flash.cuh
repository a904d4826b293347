// Attention on NVIDIA's tensor cores, for one token or a whole prompt, with float32 sums.
//
// A warp has `fragments` times 16 lines, and `warp_cells` cells of each step. A block has `warps_m` warps along the lines
// and `warps_k` along the cache; the latter are merged at the end.
#pragma once

#include "../ggml-cuda/mma.cuh"
#include "tuner-attention-launch.cuh"
#include "tuner-flash-tiles.cuh"

namespace tuner {

template <typename C> struct flash_shape {
    static constexpr int threads = C::warps_m * C::warps_k * 32, tile_lines = C::warps_m * C::fragments * 16;
    static constexpr int step_cells = C::warps_k * C::warp_cells, stride = half_row_stride(C::head_size), piece_bytes = 16;

    using keys   = cache_tiles<C::key_type, C::head_size, step_cells, C::stages, threads>;
    using values = cache_tiles<C::value_type, C::head_size, step_cells, C::stages, threads>;

    // The warps' results take the place of the tiles.
    static constexpr int merged_stride = C::head_size + 8;
    static constexpr int merged_bytes  = C::warps_k > 1 ? C::warps_k * tile_lines * (merged_stride * sizeof(float) + sizeof(float2)) : 0;
    static constexpr int tile_bytes    = tile_lines * stride + keys::bytes + values::bytes;
    static constexpr int shared_bytes  = tile_bytes > merged_bytes ? tile_bytes : merged_bytes;

    static_assert(TUNER_DEPTH_STEP % step_cells == 0, "steps must divide every depth");
};

#ifdef TURING_MMA_AVAILABLE

// Of a fragment's sums, a lane has two neighbouring columns of line `lane / 4`, and then those of the line eight further.
template <typename C> struct flash_warp {
    using S       = flash_shape<C>;
    using sums    = ggml_cuda_mma::tile<16, 8, float>;
    using lines16 = ggml_cuda_mma::tile<16, 8, half2>;
    using lines8  = ggml_cuda_mma::tile<8, 8, half2>;

    static constexpr int slices = C::head_size / 16, eights = C::warp_cells / 8;

    sums    results[C::fragments][2 * slices];
    lines16 held[C::hold_queries ? C::fragments : 1][C::hold_queries ? slices : 1];
    float   peaks[C::fragments][2], totals[C::fragments][2];

    static __device__ __forceinline__ int lane() { return threadIdx.x % 32; }

    static __device__ __forceinline__ int warp_k() { return threadIdx.x / 32 % C::warps_k; }

    static __device__ __forceinline__ int first_line() { return threadIdx.x / 32 / C::warps_k * C::fragments * 16; }

    static __device__ __forceinline__ int line(int fragment, int lower) { return first_line() + 16 * fragment + 8 * lower + lane() / 4; }

    // Four squares of 8 by 8: a quarter of the lanes names the rows of each.
    template <bool transposed> static __device__ __forceinline__ lines16 squares(const char * row) {
        const unsigned from = __cvta_generic_to_shared(row);
        unsigned       w[4];
        if constexpr (transposed) {
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "r"(from));
        } else {
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "r"(from));
        }
        lines16 all;
#    pragma unroll
        for (int i = 0; i < 4; ++i) {
            all.x[i] = same_bits<half2>(w[i]);
        }
        return all;
    }

    // `right` is two operands of eight columns.
    static __device__ __forceinline__ void multiply(sums * to, const lines16 & left, const lines16 & right) {
#    pragma unroll
        for (int i = 0; i < 2; ++i) {
            lines8 one;
            one.x[0] = right.x[2 * i], one.x[1] = right.x[2 * i + 1];
            ggml_cuda_mma::mma(to[i], left, one);
        }
    }

    static __device__ __forceinline__ lines16 load_queries(const char * queries, int fragment, int slice) {
        return squares<false>(queries + (first_line() + 16 * fragment + lane() % 16) * S::stride + 32 * slice + lane() / 16 * 16);
    }

    __device__ __forceinline__ void begin(const char * queries) {
#    pragma unroll
        for (int f = 0; f < C::fragments; ++f) {
            peaks[f][0] = peaks[f][1] = lowest_logit, totals[f][0] = totals[f][1] = 0.0f;
#    pragma unroll
            for (int slice = 0; slice < (C::hold_queries ? slices : 0); ++slice) {
                held[f][slice] = load_queries(queries, f, slice);
            }
        }
    }

    // `logits` begin as the mask.
    __device__ __forceinline__ void take(sums (&logits)[C::fragments][eights], const char * queries, const char * keys, const char * values) {
        keys += (warp_k() * C::warp_cells + lane() / 16 * 8 + lane() % 8) * S::stride + lane() / 8 % 2 * 16;
        values += (warp_k() * C::warp_cells + lane() % 16) * S::stride + lane() / 16 * 16;
#    pragma unroll
        for (int slice = 0; slice < slices; ++slice) {
            lines16 left[C::fragments];
#    pragma unroll
            for (int f = 0; f < C::fragments; ++f) {
                left[f] = C::hold_queries ? held[C::hold_queries * f][C::hold_queries * slice] : load_queries(queries, f, slice);
            }
#    pragma unroll
            for (int n = 0; n < eights; n += 2) {
                const lines16 right = squares<false>(keys + 8 * n * S::stride + 32 * slice);
#    pragma unroll
                for (int f = 0; f < C::fragments; ++f) {
                    multiply(logits[f] + n, left[f], right);
                }
            }
        }
        follow_peaks(logits);
#    pragma unroll
        for (int n = 0; n < eights; n += 2) {
            lines16 weights[C::fragments];
#    pragma unroll
            for (int i = 0; i < 4 * C::fragments; ++i) {
                const int     f = i / 4, lower = i % 2;
                const float * two = logits[f][n + i / 2 % 2].x + 2 * lower;
                const float   first = exp2f(two[0] - peaks[f][lower]), second = exp2f(two[1] - peaks[f][lower]);
                totals[f][lower] += first + second;
                weights[f].x[i % 4] = __floats2half2_rn(first, second);
            }
#    pragma unroll
            for (int slice = 0; slice < slices; ++slice) {
                const lines16 right = squares<true>(values + 8 * n * S::stride + 32 * slice);
#    pragma unroll
                for (int f = 0; f < C::fragments; ++f) {
                    multiply(results[f] + 2 * slice, weights[f], right);
                }
            }
        }
    }

    // Float16 has room above 1, so a peak may lag behind, and the results are seldom scaled.
    __device__ __forceinline__ void follow_peaks(const sums (&logits)[C::fragments][eights]) {
        constexpr float lag = 6.0f;
        float           tops[C::fragments][2];
        bool            behind = false;
#    pragma unroll
        for (int i = 0; i < 2 * C::fragments; ++i) {
            float & top = tops[i / 2][i % 2] = peaks[i / 2][i % 2];
#    pragma unroll
            for (int n = 0; n < eights; ++n) {
                top = fmaxf(top, fmaxf(logits[i / 2][n].x[i % 2 * 2], logits[i / 2][n].x[i % 2 * 2 + 1]));
            }
            behind |= top > peaks[i / 2][i % 2] + lag;
        }
        if (!__any_sync(0xffffffff, behind)) {
            return;
        }
#    pragma unroll
        for (int i = 0; i < 2 * C::fragments; ++i) {
            const int   f = i / 2, lower = i % 2;
            const float pair = fmaxf(tops[f][lower], exchange(tops[f][lower], 1)), top = fmaxf(pair, exchange(pair, 2));
            const float fading = exp2f(peaks[f][lower] - top);
            peaks[f][lower] = top, totals[f][lower] *= fading;
#    pragma unroll
            for (int n = 0; n < 2 * slices; ++n) {
                results[f][n].x[2 * lower] *= fading, results[f][n].x[2 * lower + 1] *= fading;
            }
        }
    }

    __device__ __forceinline__ void put(int fragment, int lower, float * to, float factor) const {
#    pragma unroll
        for (int n = 0; n < 2 * slices; ++n) {
            const float * two = results[fragment][n].x + 2 * lower;
            reinterpret_cast<float2 *>(to + 8 * n)[lane() % 4] = make_float2(two[0] * factor, two[1] * factor);
        }
    }
};

#endif

template <typename C>
static __global__ void __launch_bounds__(flash_shape<C>::threads, C::blocks_per_cu) tuned_flash_attention([[maybe_unused]] const attention_args a) {
#ifdef TURING_MMA_AVAILABLE
    using S = flash_shape<C>;
    using W = flash_warp<C>;
    extern __shared__ int4 dynamic[];
    char * const           queries = reinterpret_cast<char *>(dynamic);

    const attention_block<S::threads, C::head_size, S::tile_lines, S::step_cells> block(a);
    const typename S::keys   keys   = { queries + S::tile_lines * S::stride, block.first_row(a.keys), a.keys.row };
    const typename S::values values = { keys.memory + S::keys::bytes, block.first_row(a.values), a.values.row };
    block.begin(S::keys::R::bytes, S::values::R::bytes);

    int        fetching = block.next_seen(0);
    const auto fetch    = [&](int stage) {
        if (fetching < block.steps) {
            const int  first = block.first_cell(fetching);
            const auto both  = [&](auto row_of) { keys.fetch(stage, row_of), values.fetch(stage, row_of); };
            a.cells ? both([&](int cell) { return block.row_of(first + cell); }) : both([&](int cell) { return first + cell; });
            fetching = block.next_seen(fetching + 1);
        }
        end_copies();
    };
#    pragma unroll 1
    for (int stage = 0; stage < C::stages - 1; ++stage) {
        fetch(stage);
    }
#    pragma unroll 8
    for (int i = threadIdx.x; i < S::tile_lines * (C::head_size / 4); i += S::threads) {
        const int    line = i / (C::head_size / 4), four = i % (C::head_size / 4);
        const float4 v    = reinterpret_cast<const float4 *>(block.query(line))[four];
        reinterpret_cast<uint2 *>(queries + line * S::stride)[four] = make_uint2(same_bits<unsigned>(__floats2half2_rn(v.x * a.scale, v.y * a.scale)),
                                                                                 same_bits<unsigned>(__floats2half2_rn(v.z * a.scale, v.w * a.scale)));
    }
    __syncthreads();
    W warp;
    warp.begin(queries);

    for (int step = block.next_seen(0), stage = 0; step < block.steps; step = block.next_seen(step + 1), stage = (stage + 1) % C::stages) {
        typename W::sums logits[C::fragments][W::eights];
        if (block.is_masked(step)) {
#    pragma unroll
            for (int i = 0; i < 2 * C::fragments; ++i) {
                const half * mask = block.mask(block.token(W::line(i / 2, i % 2))) + block.first_cell(step) + W::warp_k() * C::warp_cells;
#    pragma unroll
                for (int n = 0; n < W::eights; ++n) {
                    const float2 two = __half22float2(reinterpret_cast<const half2 *>(mask + 8 * n)[W::lane() % 4]);
                    logits[i / 2][n].x[i % 2 * 2] = two.x * log2_e, logits[i / 2][n].x[i % 2 * 2 + 1] = two.y * log2_e;
                }
            }
        }
        wait_for_copies<C::stages - 2>();
        __syncthreads();
        fetch((stage + C::stages - 1) % C::stages);
        const char *own_keys = keys.halves(stage), *own_values = values.halves(stage);
        if constexpr (S::keys::packed || S::values::packed) {
            __syncthreads();
        }
        warp.take(logits, queries, own_keys, own_values);
    }

    float * const  merged  = reinterpret_cast<float *>(dynamic);
    float2 * const weights = reinterpret_cast<float2 *>(merged + C::warps_k * S::tile_lines * S::merged_stride);
    if constexpr (C::warps_k > 1) {
        __syncthreads();
    }
#    pragma unroll
    for (int i = 0; i < 2 * C::fragments; ++i) {
        const int    f = i / 2, lower = i % 2, line = W::line(f, lower);
        const float2 weight = make_float2(warp.peaks[f][lower], lane_sum<4>(warp.totals[f][lower]));
        if (line >= block.lines) {
            continue;
        }
        if constexpr (C::warps_k > 1) {
            weights[W::warp_k() * S::tile_lines + line] = weight;
            warp.put(f, lower, merged + (W::warp_k() * S::tile_lines + line) * S::merged_stride, 1.0f);
        } else if (a.splits > 1) {
            a.split_weights[block.split_of(line)] = weight;
            warp.put(f, lower, reinterpret_cast<float *>(a.split_values) + int64_t(block.split_of(line)) * C::head_size, 1.0f);
        } else {
            warp.put(f, lower, a.output + block.output_line(line) * C::head_size, final_factor(a, block.output_line(line), weight.x, weight.y));
        }
    }
    if constexpr (C::warps_k > 1) {
        __syncthreads();
        block.template merge<C::warps_k, S::merged_stride>(weights, merged);
    }
#endif
}

template <typename C> struct flash_kernel : flash_shape<C> {
    static auto kernel() { return tuned_flash_attention<C>; }

    static bool runs_on(const tuner_gpu & gpu) { return turing_mma_available(gpu.compute_capability); }
};

template <typename C> using flash = attention_solver<C, flash_kernel<C>>;

}  // namespace tuner
