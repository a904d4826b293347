// A product for a few tokens on the matrix cores. The input stays in registers, and the weights stream past it.
//
// Each of `warps_k` warps holds one unit of k of `tile_columns` columns. A longer k is split over blocks, and a wider
// batch over tiles of columns. In a step, a block unpacks `warps_m` fragments of rows from one of its `stages`. After a
// round of `round_steps` steps, it adds up its warps' sums. A lane has its sums in pairs of rows, and with a gate, the
// second of each pair is the gate's.
#pragma once

#include "tuner-columns.cuh"
#include "tuner-copies.cuh"
#include "tuner-fragments.cuh"
#include "tuner-look-ahead.cuh"
#include "tuner-mma-join.cuh"

namespace tuner {

// For the parameters that a config leaves out.
struct mma_defaults {
    static constexpr int evict_first = 0, look_ahead = 0;

    static constexpr bool normed = false, has_siblings = false;
};

template <typename C> struct mma_shape {
    using U = typename C::unpacker;

    static constexpr int threads     = C::warps_m * C::warps_k * C::warp_size;
    static constexpr int matrices    = C::gated ? 2 : 1;
    static constexpr int step_rows   = C::warps_m * fragment_rows;
    static constexpr int output_rows = step_rows / matrices;
    static constexpr int stage_bytes = step_rows * padded_row_bytes(C::warps_k * U::unit_bytes, U::alignment);
    // A round's sums are [warp_k][column][pair of rows].
    static constexpr int round_pairs = C::round_steps * step_rows / 2, column_stride = round_pairs + 2;
    static constexpr int warp_stride  = C::tile_columns * column_stride;
    static constexpr int shared_bytes = C::stages * stage_bytes + C::warps_k * warp_stride * sizeof(float2);

    static constexpr int together = C::routed ? 1 : 8;

    // On AMD's wider fragments, half of one may stay empty.
    static constexpr int groups = divide_up(C::tile_columns, fragment_columns);
};

template <int together> struct mma_args {
    const char *              matrices[2];  // weights, gate
    const char *              shared_matrices[2];
    converted_input<together> input;
    gathered_slots            gathered;
    mma_results               results;
    int                       k, row_bytes;
    bool                      constant_weights;
    look_ahead                ahead;
    unsigned                  block, blocks;  // among those that share the matrix
};

#ifdef TUNER_MATRIX_DEVICE_CODE

// One block's share of the work.
template <typename C> struct mma_block {
    using S        = mma_shape<C>;
    using U        = typename C::unpacker;
    using Fragment = fragment<typename U::pair>;
    using Stages =
        row_stages<S::step_rows, S::threads / S::step_rows, C::stages, C::warps_k * U::unit_bytes, U::alignment, C::bulk, C::evict_first>;

    static constexpr int groups = S::groups, runs = 4 / Fragment::groups;
    static constexpr int apart  = Fragment::pair_distance;

    // Where a step lies. Dense blocks take turns along the rows, which are then read in the order that an earlier
    // matmul looks ahead in. With experts, each block has an equal stretch of all the tiles' rows.
    struct place {
        int tile, first_row;

        // Says whether the tile has changed.
        __device__ __forceinline__ bool advance(int by_rows, int rows) {
            first_row += by_rows;
            if (!C::routed || first_row < rows) {
                return false;
            }
            ++tile, first_row = 0;
            return true;
        }
    };

    const mma_args<S::together> & a;

    Stages              stages;
    float2 *            sums;
    int                 steps, first_unit, own_units;
    place               fetching, at;
    column_tile         tile;
    int                 row_offsets[Fragment::rows_per_lane];
    unsigned            columns[groups][runs][4][8];
    float               factors[groups][Fragment::columns_per_lane];

    __device__ __forceinline__ int stride() const { return (C::routed ? 1 : a.blocks) * S::output_rows; }

    static __device__ __forceinline__ int lane() { return threadIdx.x % C::warp_size; }

    static __device__ __forceinline__ int warp_k() { return threadIdx.x / C::warp_size % C::warps_k; }

    static __device__ __forceinline__ int first_warp_row() { return C::warps_m > 1 ? threadIdx.x / C::warp_size / C::warps_k * fragment_rows : 0; }

    static __device__ __forceinline__ int own_run(int index) { return index * Fragment::groups + Fragment::group(lane()); }

    static __device__ __forceinline__ int pair_of(unsigned step_row) { return step_row / (2 * apart) * apart + step_row % apart; }

    static __device__ __forceinline__ int output_row(int step_row) { return C::gated ? pair_of(step_row) : step_row; }

    __device__ __forceinline__ column_tile tile_at(const place & where) const {
        return C::routed ? a.gathered.tiles[where.tile] : column_tile{ 0, min(a.results.slots - where.tile * C::tile_columns, C::tile_columns) };
    }

    __device__ __forceinline__ bool is_shared(int expert) const { return C::routed && expert == a.results.experts; }

    __device__ __forceinline__ int slot_of(int column) const {
        return C::routed ? a.gathered.slots[at.tile * C::tile_columns + column] : at.tile * C::tile_columns + column;
    }

    // From this block's first unit on.
    __device__ __forceinline__ const char * weights_of(const place & where, int expert, int step_row) const {
        const bool   gate   = C::gated && step_row & apart;
#    ifdef GGML_USE_HIP
        // Asked to choose between two of their members, AMD's compiler keeps all the arguments in scratch memory.
        const auto   either = [gate](const char * weights, const char * gates) { return gate ? gates : weights; };
        const char * own    = either(a.matrices[0], a.matrices[1]) + int64_t(expert) * a.results.rows * a.row_bytes;
        const char * shared = either(a.shared_matrices[0], a.shared_matrices[1]);
#    else
        const char * own    = (gate ? a.matrices[1] : a.matrices[0]) + int64_t(expert) * a.results.rows * a.row_bytes;
        const char * shared = gate ? a.shared_matrices[1] : a.shared_matrices[0];
#    endif
        return (is_shared(expert) ? shared : own) + int64_t(where.first_row + output_row(step_row)) * a.row_bytes + first_unit * U::unit_bytes;
    }

    __device__ __forceinline__ void aim() {
        stages.aim(weights_of(fetching, tile_at(fetching).expert, Stages::own_row()),
                   min(own_units * U::unit_bytes, a.row_bytes - first_unit * U::unit_bytes));
    }

    __device__ __forceinline__ void fetch(int step) {
        if (step >= steps) {
            return;
        }
        stages.begin(step, fetching.first_row + output_row(Stages::own_row()) < a.results.rows);
        stages.move(int64_t(stride()) * a.row_bytes);
        if (fetching.advance(stride(), a.results.rows) && step + 1 < steps) {
            aim();
        }
        if (C::look_ahead > 0 && step + 1 == steps) {
            a.ahead.template request<S::threads>();
        }
    }

    // Steps are a multiple of 16 bytes apart, so a lane's rows have the same skew in each.
    __device__ __forceinline__ void enter_tile() {
        tile = tile_at(at);
#    pragma unroll
        for (int r = 0; r < Fragment::rows_per_lane; ++r) {
            const int row  = first_warp_row() + Fragment::line(lane()) + 8 * r;
            row_offsets[r] = kept(row * Stages::row_stride + Stages::skew_of(weights_of(at, tile.expert, row)) + warp_k() * U::unit_bytes);
        }
    }

    // Columns that are not live keep what they have: their sums are never used.
    __device__ __forceinline__ void load_columns() {
        const int  unit = first_unit + warp_k(), live = warp_k() < own_units ? tile.count : 0;
        const auto input_of = [&](int column) {
            const routing & route = a.results.route;
            return !C::routed ? slot_of(column) : is_shared(tile.expert) ? slot_of(column) - route.slots : route.column(slot_of(column));
        };
#    pragma unroll
        for (int n = 0; n < groups; ++n) {
            if (const int column = n * fragment_columns + Fragment::line(lane()); column < live) {
                const uint4 * from = a.input.unit(input_of(column), unit);
#    pragma unroll
                for (int i = 0; i < 8 * runs; ++i) {
                    const uint4 four = from[i % 8 * a.input.half_stride + own_run(i / 8)];
                    unsigned *  to   = columns[n][i / 8][i % 8 / 2] + i % 2 * 4;
                    to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
                }
            }
#    pragma unroll
            for (int i = 0; i < Fragment::columns_per_lane; ++i) {
                if (const int column = n * fragment_columns + Fragment::sum_column(lane(), i); column < live) {
                    factors[n][i] = a.input.factors[input_of(column) * a.input.units + unit];
                }
            }
        }
    }

    // For the first `count` fragments of columns. Rows past the end hold anything, and so do their sums.
    template <int count> __device__ __forceinline__ void multiply(const char * stage, float2 * own_sums) const {
        Fragment products[count];
#    pragma unroll
        for (int index = 0; index < runs; ++index) {
            // Behind k the columns are zero, and must meet finite weights.
            const bool inside = U::whole_units || (first_unit + warp_k()) * unit_values + own_run(index) * run_values < a.k;
            U          rows[Fragment::rows_per_lane];
#    pragma unroll
            for (int r = 0; r < Fragment::rows_per_lane; ++r) {
                rows[r].load(stage + row_offsets[r], inside ? own_run(index) : 0);
            }
#    pragma unroll
            for (int piece = 0; piece < 4; ++piece) {
                unsigned weights[Fragment::rows_per_lane][8];
#    pragma unroll
                for (int r = 0; r < Fragment::rows_per_lane; ++r) {
                    rows[r].piece(piece, weights[r]);
                }
#    pragma unroll
                for (int n = 0; n < count; ++n) {
                    products[n].add(weights, columns[n][index][piece]);
                }
            }
        }
#    pragma unroll
        for (int n = 0; n < count; ++n) {
#    pragma unroll
            for (int pair = 0; pair < Fragment::count / 2; ++pair) {
                const int   i = pair / 2 * 4 + pair % 2, column = n * fragment_columns + Fragment::sum_column(lane(), i);
                const float factor = factors[n][i % Fragment::columns_per_lane];
                if (C::tile_columns % fragment_columns == 0 || column < C::tile_columns) {
                    own_sums[column * S::column_stride + pair_of(Fragment::sum_row(lane(), i))] =
                        make_float2(products[n].sums.x[i] * factor, products[n].sums.x[i + 2] * factor);
                }
            }
        }
    }

    __device__ __forceinline__ void take_step(int step, int of_round) {
        constexpr int half     = divide_up(groups, 2);
        float2 *      own_sums = sums + warp_k() * S::warp_stride + (of_round * S::step_rows + first_warp_row()) / 2;
        if (warp_k() < own_units) {
            if (C::routed && half < groups && tile.count <= half * fragment_columns) {
                multiply<half>(stages.read(step), own_sums);
            } else {
                multiply<groups>(stages.read(step), own_sums);
            }
        }
        if (step > 0) {
            stages.end(step - 1 + C::stages);
        }
        stages.template synchronize<C::stages - 2>();
        fetch(step + C::stages);
    }

    // A pair of rows of a column.
    struct result {
        int   index, row;  // of the first, in [slot][row]
        float totals[2];
    };

    // Past the last of the rows, unless it is live and has been summed.
    __device__ __forceinline__ result add_up(unsigned item, int taken) const {
        constexpr unsigned step_pairs = S::step_rows / 2;
        const int          column = min(int(item / S::round_pairs), tile.count - 1), pair = item % S::round_pairs;
        const int          of_round = pair / step_pairs, step_row = pair % step_pairs / apart * 2 * apart + pair % apart;
        const int          row      = at.first_row + of_round * stride() + output_row(step_row);
        const bool         summed   = item < unsigned(tile.count * S::round_pairs) && of_round < taken;
        result             own      = { slot_of(column) * a.results.rows + row, summed ? row : a.results.rows };
#    pragma unroll
        for (int warp = 0; warp < C::warps_k; ++warp) {
            const float2 part = sums[warp * S::warp_stride + column * S::column_stride + pair];
            own.totals[0] += part.x, own.totals[1] += part.y;
        }
        return own;
    }

    template <int count> __device__ __forceinline__ void hand_in(const result (&own)[count]) const {
        const mma_results & to    = a.results;
        float *             first = to.partial_sums + blockIdx.y * S::matrices * to.slots * to.rows;
#    pragma unroll
        for (int i = 0; i < 2 * count; ++i) {
            if (const result & r = own[i / 2]; r.row + (C::gated ? 0 : i % 2 * apart) < to.rows) {
                first[r.index + i % 2 * (C::gated ? to.slots * to.rows : apart)] = r.totals[i % 2];
            }
        }
    }

    // The bias may be the output's own memory, which only this thread writes there.
    template <int count> __device__ __forceinline__ void write(const result (&own)[count]) const {
        constexpr int       outputs = C::gated ? 1 : 2;
        const mma_results & to      = a.results;
        epilogue::terms     terms[outputs * count];
#    pragma unroll
        for (int i = 0; i < outputs * count; ++i) {
            const result & r = own[i / outputs];
            if (const int below = i % outputs * apart; r.row + below < to.rows) {
                terms[i] = to.fused.template load<C::gated>((C::routed ? tile.expert * to.rows + r.row : r.index) + below, tile.expert);
            }
        }
#    pragma unroll
        for (int i = 0; i < outputs * count; ++i) {
            const result & r = own[i / outputs];
            if (const int below = i % outputs * apart; r.row + below < to.rows) {
                *to.place(r.index + below, is_shared(tile.expert)) = to.fused.template apply<C::gated>(terms[i], r.totals[i % outputs], r.totals[1]);
            }
        }
    }

    // A thread takes several results at once, so that their loads are in flight together.
    __device__ __forceinline__ void finish_round(int taken) const {
        constexpr int each = divide_up(C::tile_columns * S::round_pairs, S::threads), count = each < 4 ? each : 4;
#    pragma unroll 1
        for (unsigned first = threadIdx.x; first < unsigned(tile.count * S::round_pairs); first += count * S::threads) {
            result own[count];
#    pragma unroll
            for (int i = 0; i < count; ++i) {
                own[i] = add_up(first + i * S::threads, taken);
            }
            a.results.splits > 1 ? hand_in(own) : write(own);
        }
    }

    __device__ __forceinline__ void find_work() {
        const unsigned units = a.input.units, splits = a.results.splits, row_steps = divide_up(a.results.rows, S::output_rows);
        first_unit = units * blockIdx.y / splits, own_units = units * (blockIdx.y + 1) / splits - first_unit;
        if constexpr (C::routed) {
            const unsigned all = *a.gathered.tile_count * row_steps, each = all / gridDim.x, more = all % gridDim.x;
            const unsigned first = each * blockIdx.x + min(blockIdx.x, more);
            steps                = each + (blockIdx.x < more);
            at                   = { int(first / row_steps), int(first % row_steps) * S::output_rows };
        } else {
            steps = divide_up(row_steps - a.block, a.blocks);
            at    = { int(blockIdx.z), int(a.block) * S::output_rows };
        }
        fetching = at;
    }

    __device__ __forceinline__ void run() {
        if (C::routed || !a.constant_weights) {
            wait_for_previous_kernel();
        }
        find_work();
        if (steps == 0) {
            return;
        }
        aim();
#    pragma unroll 1
        for (int step = 0; step < C::stages; ++step) {
            fetch(step);
            stages.end(step);
        }
        for (int i = own_units * S::warp_stride + threadIdx.x; i < C::warps_k * S::warp_stride; i += S::threads) {
            sums[i] = make_float2(0.0f, 0.0f);
        }
        enter_tile();
        wait_for_previous_kernel();
        // Not sooner: upstream's kernels may count on everything before a matmul having finished when they start.
        if constexpr (C::early_launch) {
            let_next_kernel_start();
        }
        load_columns();
        stages.template synchronize<C::stages - 1>();

        for (int step = 0;;) {
            const int left  = C::routed ? min(steps - step, divide_up(a.results.rows - at.first_row, S::output_rows)) : steps - step;
            const int taken = min(left, C::round_steps);
#    pragma unroll 1
            for (int of_round = 0; of_round < taken; ++of_round) {
                take_step(step++, of_round);
            }
            finish_round(taken);
            if (step == steps) {
                return;
            }
            if (at.advance(taken * stride(), a.results.rows)) {
                enter_tile();
                load_columns();
            }
            __syncthreads();
        }
    }
};

template <typename C> __device__ __forceinline__ void multiply_on_matrix_cores(const mma_args<mma_shape<C>::together> & a) {
    extern __shared__ int4 dynamic[];
#    ifdef GGML_USE_HIP
    char * memory = reinterpret_cast<char *>(dynamic);
#    else
    char * memory = static_cast<char *>(__cvta_shared_to_generic(kept(__cvta_generic_to_shared(dynamic))));
#    endif
    mma_block<C> block = { a, typename mma_block<C>::Stages(memory), reinterpret_cast<float2 *>(memory + C::stages * mma_shape<C>::stage_bytes) };
    block.run();
}

#endif

// With siblings, there is a config for each of their types. They differ in nothing else.
template <typename Args, typename C, typename... Others>
static __global__ void __launch_bounds__(mma_shape<C>::threads, C::blocks_per_cu)
    tuned_mul_mat_mma([[maybe_unused]] Args a, [[maybe_unused]] const matrix_parts parts) {
#ifdef TUNER_MATRIX_DEVICE_CODE
    if constexpr (C::has_siblings) {
        const matrix_part & own = parts.own();
        a.results.narrow_to(own);
        a.matrices[0] = own.weights, a.row_bytes = own.row_bytes, a.input = a.input.copy(own.config);
        a.block = blockIdx.x - own.first_block, a.blocks = own.blocks;
        with_config<C, Others...>(own.config, [&](auto config) { multiply_on_matrix_cores<decltype(config)>(a); });
    } else {
        a.block = blockIdx.x, a.blocks = gridDim.x;
        multiply_on_matrix_cores<C>(a);
    }
#endif
}

}  // namespace tuner
