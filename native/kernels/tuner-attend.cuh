// Attention for a few tokens on any GPU. It reads the cache in its own type, straight into registers.
//
// A team of lanes shares a cell, each with `eights` times eight of its values, and has `in_flight` cells in a step. Every
// team keeps its own softmax for all `lines` of the block.
#pragma once

#include "tuner-attention-launch.cuh"

namespace tuner {

constexpr int power_of_two_from(int n) {
    return n <= 1 ? 1 : 2 * power_of_two_from((n + 1) / 2);
}

template <typename C> struct attend_shape {
    static constexpr int threads = C::nwarps * C::warp_size, tile_lines = C::lines, piece_bytes = 1;
    static constexpr int lanes = power_of_two_from(divide_up(C::head_size / 8, C::eights)), teams = threads / lanes;
    static constexpr int step_cells   = teams * C::in_flight;
    static constexpr int shared_bytes = C::nwarps * C::lines * (C::head_size * sizeof(float) + sizeof(float2));

    static_assert(lanes <= C::warp_size, "a team lies within a warp");
    static_assert(step_cells % 8 == 0 && TUNER_DEPTH_STEP % step_cells == 0, "steps must divide every depth");
};

__device__ __forceinline__ void widen(uint4 halves, float * to) {
    const unsigned words[4] = { halves.x, halves.y, halves.z, halves.w };
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const float2 two = __half22float2(same_bits<half2>(words[i]));
        to[2 * i] = two.x, to[2 * i + 1] = two.y;
    }
}

template <typename C> static __global__ void __launch_bounds__(attend_shape<C>::threads) tuned_attention(const attention_args a) {
    using S               = attend_shape<C>;
    constexpr int values  = 8 * C::eights, row_eights = C::head_size / 8;
    const int     lane    = threadIdx.x % S::lanes, team = threadIdx.x / S::lanes;
    // Lanes past the head's end read its last values again, against zeros.
    const auto inside = [&](int e) { return S::lanes * C::eights == row_eights || e * S::lanes + lane < row_eights; };
    const auto eight  = [&](int e) { return inside(e) ? e * S::lanes + lane : row_eights - 1; };

    const attention_block<S::threads, C::head_size, C::lines, S::step_cells> block(a);
    block.begin(cached_row<C::key_type, C::head_size>::bytes, cached_row<C::value_type, C::head_size>::bytes);

    float query[C::lines][values], results[C::lines][values] = {}, peaks[C::lines], sums[C::lines] = {};
#pragma unroll
    for (int line = 0; line < C::lines; ++line) {
        peaks[line] = lowest_logit;
#pragma unroll
        for (int i = 0; i < values; i += 4) {
            const float4 four   = reinterpret_cast<const float4 *>(block.query(line))[2 * eight(i / 8) + i / 4 % 2];
            const float  factor = inside(i / 8) ? a.scale : 0.0f;
            float *      to     = query[line] + i;
            to[0] = four.x * factor, to[1] = four.y * factor, to[2] = four.z * factor, to[3] = four.w * factor;
        }
    }

    const char *keys = block.first_row(a.keys), *cached_values = block.first_row(a.values);
    for (int step = block.next_seen(0); step < block.steps; step = block.next_seen(step + 1)) {
        const int                   first = block.first_cell(step) + team;
        cached_eight<C::key_type>   key[C::in_flight][C::eights];
        cached_eight<C::value_type> value[C::in_flight][C::eights];
        float                       logits[C::in_flight][C::lines] = {};
#pragma unroll
        for (int n = 0; n < C::in_flight; ++n) {
            const int row = block.row_of(first + n * S::teams);
#pragma unroll
            for (int e = 0; e < C::eights; ++e) {
                key[n][e].load(keys + row * a.keys.row, eight(e));
                value[n][e].load(cached_values + row * a.values.row, eight(e));
            }
        }
        if (block.is_masked(step) && lane == 0) {
#pragma unroll
            for (int i = 0; i < C::in_flight * C::lines; ++i) {
                logits[i / C::lines][i % C::lines] = __half2float(block.mask(block.token(i % C::lines))[first + i / C::lines * S::teams]) * log2_e;
            }
        }
        float own[values];
#pragma unroll
        for (int n = 0; n < C::in_flight; ++n) {
#pragma unroll
            for (int e = 0; e < C::eights; ++e) {
                widen(key[n][e].halves(), own + 8 * e);
            }
#pragma unroll
            for (int line = 0; line < C::lines; ++line) {
#pragma unroll
                for (int i = 0; i < values; ++i) {
                    logits[n][line] = fmaf(own[i], query[line][i], logits[n][line]);
                }
                logits[n][line] = lane_sum<S::lanes>(logits[n][line]);
            }
        }
#pragma unroll
        for (int line = 0; line < C::lines; ++line) {
            float top = peaks[line];
#pragma unroll
            for (int n = 0; n < C::in_flight; ++n) {
                top = fmaxf(top, logits[n][line]);
            }
            const float fading = exp2f(peaks[line] - top);
            peaks[line] = top, sums[line] *= fading;
#pragma unroll
            for (int i = 0; i < values; ++i) {
                results[line][i] *= fading;
            }
        }
#pragma unroll
        for (int n = 0; n < C::in_flight; ++n) {
#pragma unroll
            for (int e = 0; e < C::eights; ++e) {
                widen(value[n][e].halves(), own + 8 * e);
            }
#pragma unroll
            for (int line = 0; line < C::lines; ++line) {
                const float weight = exp2f(logits[n][line] - peaks[line]);
                sums[line] += weight;
#pragma unroll
                for (int i = 0; i < values; ++i) {
                    results[line][i] = fmaf(weight, own[i], results[line][i]);
                }
            }
        }
    }

    // A warp's teams first, and then the warps.
    extern __shared__ int4 dynamic[];
    float * const          merged  = reinterpret_cast<float *>(dynamic);
    float2 * const         weights = reinterpret_cast<float2 *>(merged + C::nwarps * C::lines * C::head_size);
#pragma unroll
    for (int line = 0; line < C::lines; ++line) {
        float top = peaks[line];
#pragma unroll
        for (int mask = S::lanes; mask < C::warp_size; mask *= 2) {
            top = fmaxf(top, exchange(top, mask));
        }
        const float fading     = exp2f(peaks[line] - top);
        const auto  over_teams = [&](float own) {
            own *= fading;
#pragma unroll
            for (int mask = S::lanes; mask < C::warp_size; mask *= 2) {
                own += exchange(own, mask);
            }
            return own;
        };
        const int   at  = threadIdx.x / C::warp_size * C::lines + line;
        const float sum = over_teams(sums[line]);
        if (threadIdx.x % C::warp_size == 0) {
            weights[at] = make_float2(top, sum);
        }
#pragma unroll
        for (int i = 0; i < values; ++i) {
            if (const float all = over_teams(results[line][i]); threadIdx.x % C::warp_size < S::lanes && inside(i / 8)) {
                merged[at * C::head_size + 8 * eight(i / 8) + i % 8] = all;
            }
        }
    }
    __syncthreads();
    block.template merge<C::nwarps, C::head_size>(weights, merged);
}

template <typename C> struct attend_kernel : attend_shape<C> {
    static auto kernel() { return tuned_attention<C>; }

    static bool runs_on(const tuner_gpu &) { return true; }
};

template <typename C> using attend = attention_solver<C, attend_kernel<C>>;

}  // namespace tuner
