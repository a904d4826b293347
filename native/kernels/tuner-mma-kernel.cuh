// A product for a few tokens on the matrix cores, which reads each weight once and unpacks it in registers.
//
// A block has a tile of rows by columns, and one of `split_k` parts of k. Its weights and columns reach shared memory
// in steps, `stages` - 1 ahead of their turn. `warps_m` warps share out the rows, `row_tiles` fragments each, and
// `warps_k` share out a step, `depth` units each. With a gate, the second half of the tile's rows are the gate's.
#pragma once

#include "tuner-columns.cuh"
#include "tuner-copies.cuh"
#include "tuner-fragments.cuh"
#include "tuner-look-ahead.cuh"

namespace tuner {

// For the parameters that a config leaves out.
struct mma_defaults {
    static constexpr int evict_first = 0, look_ahead = 0;
};

struct mma_args {
    const char *   matrices[2];  // weights, gate
    const char *   shared_matrices[2];
    prepared_input input;
    float *        output;
    float *        shared_output;
    float4 *       partial_sums;  // [tile][split][column][row]
    int            rows, k, row_bytes, batch, experts, column_tiles;
    bool           constant_weights, aligned_output;
    epilogue       fused;
    routing        route;
    look_ahead     ahead;
};

template <typename C> struct mma_shape {
    using U = typename C::unpacker;

    static constexpr int threads     = C::warps_m * C::warps_k * C::warp_size;
    static constexpr int matrices    = C::gated ? 2 : 1;
    static constexpr int tile_rows   = C::warps_m * C::row_tiles * fragment_rows;
    static constexpr int output_rows = tile_rows / matrices;
    static constexpr int step_units  = C::warps_k * C::depth;
    // A row is copied from the 16-byte boundary ahead of it. The strides keep a warp's loads in different banks.
    static constexpr int row_chunks        = divide_up(step_units * U::unit_bytes + 16 - U::alignment, 16);
    static constexpr int row_stride        = 16 * (row_chunks | 1);
    static constexpr int column_unit_bytes = 2 * unit_values;
    static constexpr int column_stride     = step_units * column_unit_bytes + 64;
    static constexpr int stage_bytes       = tile_rows * row_stride + C::tile_columns * column_stride;
    static constexpr int sum_stride        = tile_rows + 4;
    static constexpr int sum_bytes         = C::warps_k * C::tile_columns * sum_stride * sizeof(float);

    static constexpr int lanes_per_row = row_chunks >= 64 ? 32 : row_chunks >= 28 ? 16 : 8;
    static constexpr int row_passes    = divide_up(tile_rows, threads / lanes_per_row);
    static constexpr int lane_chunks   = divide_up(row_chunks, lanes_per_row);
    static constexpr int column_passes = divide_up(C::tile_columns, threads / 32);

    static_assert(C::tile_columns % fragment_columns == 0, "columns come in whole fragments");
    static_assert(C::split_k == 1 || !C::routed, "k is only split without experts");
    static_assert(C::stages > 1, "one stage is filled while another is read");
};

#ifdef TUNER_MATRIX_DEVICE_CODE

// One block's share of the work.
template <typename C> struct mma_block {
    using S        = mma_shape<C>;
    using U        = typename C::unpacker;
    using Fragment = fragment<typename U::pair>;

    static constexpr int column_groups = C::tile_columns / fragment_columns;

    struct column {
        int   slot, input;
        float factor;
    };

    const mma_args & a;
    char *           memory;
    column *         columns;  // in shared memory
    int              first_row, first_column, live_columns, expert, first_unit, end_unit;
    const char *     matrices[2];
    Fragment         sums[C::row_tiles][column_groups];

    __device__ __forceinline__ char * stage(int step) const { return memory + unsigned(step) % C::stages * S::stage_bytes; }

    // Where a row of the tile has a step's weights. Rows past the end are the last one again, and are never written.
    __device__ __forceinline__ const char * weights_of(int tile_row, int step) const {
        const bool gate = C::gated && tile_row >= S::output_rows;
        const int  row  = min(first_row + tile_row - (gate ? S::output_rows : 0), a.rows - 1);
        return (gate ? matrices[1] : matrices[0]) + int64_t(row) * a.row_bytes + (first_unit + step * S::step_units) * U::unit_bytes;
    }

    static __device__ __forceinline__ int skew_of(const char * weights) {
        return U::alignment < 16 ? reinterpret_cast<uintptr_t>(weights) & (16 - U::alignment) : 0;
    }

    __device__ __forceinline__ auto weight_copies(int step) const {
        return [=](auto copy) {
            const int unit  = first_unit + step * S::step_units;
            const int bytes = min(min(unit + S::step_units, end_unit) * U::unit_bytes, a.row_bytes) - unit * U::unit_bytes;
            const int lane  = threadIdx.x % S::lanes_per_row * 16;
            if (bytes <= 0) {
                return;
            }
#    pragma unroll
            for (int pass = 0; pass < S::row_passes; ++pass) {
                const int    row  = threadIdx.x / S::lanes_per_row + pass * (S::threads / S::lanes_per_row);
                const char * from = weights_of(row, step);
                const int    skew = skew_of(from);
#    pragma unroll
                for (int i = 0; i < S::lane_chunks; ++i) {
                    const int at = lane + i * S::lanes_per_row * 16;
                    if ((pass + 1 < S::row_passes || row < S::tile_rows) && at < bytes + skew) {
                        copy(pass * S::lane_chunks + i, stage(step) + row * S::row_stride + at, from - skew + at);
                    }
                }
            }
        };
    }

    __device__ __forceinline__ auto column_copies(int step) const {
        return [=](auto copy) {
            const int unit = first_unit + step * S::step_units, units = divide_up(a.k, unit_values), lane = threadIdx.x % 32;
#    pragma unroll
            for (int pass = 0; pass < S::column_passes; ++pass) {
                if (const int own = threadIdx.x / 32 + pass * (S::threads / 32); own < live_columns) {
                    const int     input = C::routed ? columns[own].input : first_column + own;
                    const uint4 * from  = a.input.columns + (int64_t(input) * units + unit) * 32 + lane;
                    char *        to    = stage(step) + S::tile_rows * S::row_stride + own * S::column_stride + 16 * lane;
#    pragma unroll
                    for (int i = 0; i < S::step_units; ++i) {
                        if (unit + i < end_unit) {
                            copy(pass * S::step_units + i, to + i * S::column_unit_bytes, reinterpret_cast<const char *>(from + 32 * i));
                        }
                    }
                }
            }
        };
    }

    // Columns that are not live hold anything, and so do their sums.
    __device__ __forceinline__ void add_run(int step, int unit, int run) {
        const int lane = threadIdx.x % C::warp_size, warp_m = threadIdx.x / C::warp_size % C::warps_m;
        // Behind k the columns are zero, and must meet finite weights.
        const int read_run = (first_unit + step * S::step_units + unit) * unit_values + run * run_values < a.k ? run : 0;
        U         rows[C::row_tiles][Fragment::rows_per_lane];
#    pragma unroll
        for (int m = 0; m < C::row_tiles; ++m) {
#    pragma unroll
            for (int r = 0; r < Fragment::rows_per_lane; ++r) {
                const int row = (warp_m * C::row_tiles + m) * fragment_rows + Fragment::line(lane) + 8 * r;
                rows[m][r].load(stage(step) + row * S::row_stride + skew_of(weights_of(row, step)) + unit * U::unit_bytes, read_run);
            }
        }
        const char * inputs = stage(step) + S::tile_rows * S::row_stride + Fragment::line(lane) * S::column_stride +
                              unit * S::column_unit_bytes + 16 * run;
#    pragma unroll
        for (int piece = 0; piece < 4; ++piece) {
            unsigned weights[C::row_tiles][Fragment::rows_per_lane][8];
#    pragma unroll
            for (int m = 0; m < C::row_tiles; ++m) {
#    pragma unroll
                for (int r = 0; r < Fragment::rows_per_lane; ++r) {
                    rows[m][r].piece(piece, weights[m][r]);
                }
            }
#    pragma unroll
            for (int n = 0; n < column_groups; ++n) {
                if (C::routed && n > 0 && n * fragment_columns % 16 == 0 && n * fragment_columns >= live_columns) {
                    break;
                }
                const uint4 *  from = reinterpret_cast<const uint4 *>(inputs + n * fragment_columns * S::column_stride + 128 * piece);
                const uint4    low = from[0], high = from[4];
                const unsigned words[8] = { low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w };
#    pragma unroll
                for (int m = 0; m < C::row_tiles; ++m) {
                    sums[m][n].add(weights[m], words);
                }
            }
        }
    }

    __device__ __forceinline__ void add_step(int step) {
        const int warp_k = threadIdx.x / C::warp_size / C::warps_m;
#    pragma unroll
        for (int i = 0; i < C::depth; ++i) {
            const int unit = warp_k + i * C::warps_k;
            if (first_unit + step * S::step_units + unit < end_unit) {
#    pragma unroll 1
                for (int first = 0; first < 4; first += Fragment::groups) {
                    add_run(step, unit, first + Fragment::group(threadIdx.x % C::warp_size));
                }
            }
        }
    }

    // Into the stages' memory, as [warp_k][column][row].
    __device__ __forceinline__ void share_sums() const {
        const int lane = threadIdx.x % C::warp_size, warp = threadIdx.x / C::warp_size;
        float *   own  = reinterpret_cast<float *>(memory) + warp / C::warps_m * C::tile_columns * S::sum_stride +
                      warp % C::warps_m * C::row_tiles * fragment_rows;
#    pragma unroll
        for (int m = 0; m < C::row_tiles; ++m) {
#    pragma unroll
            for (int n = 0; n < column_groups; ++n) {
#    pragma unroll
                for (int i = 0; i < Fragment::count; ++i) {
                    own[(n * fragment_columns + Fragment::sum_column(lane, i)) * S::sum_stride + m * fragment_rows +
                        Fragment::sum_row(lane, i)] = sums[m][n].sums.x[i];
                }
            }
        }
    }

    template <int count, typename Load> static __device__ __forceinline__ float4 total(Load load) {
        float4 sum = load(0);
#    pragma unroll
        for (int i = 1; i < count; ++i) {
            const float4 more = load(i);
            sum.x += more.x, sum.y += more.y, sum.z += more.z, sum.w += more.w;
        }
        return sum;
    }

    // Of four rows of the tile.
    __device__ __forceinline__ float4 own_sums(int own_column, int row) const {
        return total<C::warps_k>([&](int warp) {
            const float * all = reinterpret_cast<const float *>(memory);
            return *reinterpret_cast<const float4 *>(all + (warp * C::tile_columns + own_column) * S::sum_stride + row);
        });
    }

    __device__ __forceinline__ float4 * partial_sums(int split) const {
        return a.partial_sums + (int64_t(blockIdx.x) * C::split_k + split) * (C::tile_columns * S::tile_rows / 4);
    }

    // Leaves this block's sums for the last of the tile's blocks to finish, and says whether that is this one.
    __device__ __forceinline__ bool hand_in() const {
        __shared__ bool last;
        for (int item = threadIdx.x; item < live_columns * (S::tile_rows / 4); item += S::threads) {
            partial_sums(blockIdx.y)[item] = own_sums(item / (S::tile_rows / 4), item % (S::tile_rows / 4) * 4);
        }
        __syncthreads();
        if (threadIdx.x == 0) {
            __threadfence();
            last = atomicAdd(&a.input.arrivals[blockIdx.x], 1) == C::split_k - 1;
            __threadfence();
        }
        __syncthreads();
        return last;
    }

    // The splits are added in a fixed order, so that the result is the same on every run.
    __device__ __forceinline__ float4 whole_sums(int own_column, int row) const {
        if constexpr (C::split_k == 1) {
            return own_sums(own_column, row);
        } else {
            return total<C::split_k>([&](int split) { return partial_sums(split)[(own_column * S::tile_rows + row) / 4]; });
        }
    }

    // A thread reads for several items before it writes any: the bias may be the output's own memory.
    __device__ __forceinline__ void write() const {
        constexpr int per_column = S::output_rows / 4, turns = divide_up(C::tile_columns * per_column, S::threads);
        constexpr int most = C::split_k * S::matrices > 4 ? 2 : 4, at_once = turns < most ? turns : most;
        const int     items = live_columns * per_column;
#    pragma unroll 1
        for (int first = threadIdx.x; first < items; first += at_once * S::threads) {
            float values[at_once][4];
#    pragma unroll
            for (int turn = 0; turn < at_once; ++turn) {
                const int    item = first + turn * S::threads < items ? first + turn * S::threads : first;
                const int    own = item / per_column, row = item % per_column * 4;
                const column c  = columns[own];
                const float4 up = whole_sums(own, row), gate = C::gated ? whole_sums(own, row + S::output_rows) : up;
                const float  ups[] = { up.x, up.y, up.z, up.w }, gates[] = { gate.x, gate.y, gate.z, gate.w };
#    pragma unroll
                for (int i = 0; i < 4; ++i) {
                    const int64_t bias  = int64_t(C::routed ? expert : c.slot) * a.rows + min(first_row + row + i, a.rows - 1);
                    const auto    terms = a.fused.template load<C::gated>(bias, expert);
                    values[turn][i]     = a.fused.template apply<C::gated>(terms, ups[i] * c.factor, gates[i] * c.factor);
                }
            }
#    pragma unroll
            for (int turn = 0; turn < at_once; ++turn) {
                const int item = first + turn * S::threads, row = first_row + item % per_column * 4;
                if (item >= items || row >= a.rows) {
                    continue;
                }
                const int slot = columns[item / per_column].slot, shared_slot = slot - a.route.slots;
                float *   to   = (C::routed && shared_slot >= 0 ? a.shared_output + int64_t(shared_slot) * a.rows
                                                                : a.output + int64_t(slot) * a.rows) + row;
                if (a.aligned_output) {
                    *reinterpret_cast<float4 *>(to) = make_float4(values[turn][0], values[turn][1], values[turn][2], values[turn][3]);
                } else {
#    pragma unroll
                    for (int i = 0; i < 4; ++i) {
                        if (row + i < a.rows) {
                            to[i] = values[turn][i];
                        }
                    }
                }
            }
        }
    }

    // Takes the tile that prepare_columns has made for this block. False if there are fewer.
    __device__ __forceinline__ bool enter_expert() {
        const column_tile tile = a.input.tiles[blockIdx.z];
        expert = tile.expert, live_columns = tile.count;
        for (int own = threadIdx.x; own < C::tile_columns; own += S::threads) {
            const int slot = a.input.slots[blockIdx.z * C::tile_columns + own];
            columns[own]   = { slot, slot < a.route.slots ? a.route.column(slot) : slot - a.route.slots };
        }
#    pragma unroll
        for (int m = 0; m < S::matrices; ++m) {
            matrices[m] = expert == a.experts ? a.shared_matrices[m] : a.matrices[m] + int64_t(expert) * a.rows * a.row_bytes;
        }
        __syncthreads();
        return live_columns > 0;
    }

    __device__ __forceinline__ void run() {
        const int units = divide_up(a.k, unit_values);
        first_unit = units * blockIdx.y / C::split_k, end_unit = units * (blockIdx.y + 1) / C::split_k;
        if (C::routed || !a.constant_weights) {
            wait_for_previous_kernel();
        }
        if constexpr (C::routed) {
            first_row = blockIdx.x * S::output_rows;
            if (!enter_expert()) {
                return;
            }
        } else {
            // Blocks with the same weights are neighbours, so that they find them in the cache.
            first_row = blockIdx.x / a.column_tiles * S::output_rows, first_column = blockIdx.x % a.column_tiles * C::tile_columns;
            live_columns = min(a.batch - first_column, C::tile_columns);
            matrices[0] = a.matrices[0], matrices[1] = a.matrices[1];
        }

        copies<S::row_passes * S::lane_chunks, C::evict_first> weights;
        copies<S::column_passes * S::step_units, false>        inputs;
#    pragma unroll 1
        for (int step = 0; step < C::stages - 1; ++step) {
            weights.begin(weight_copies(step));
            weights.land(weight_copies(step));
        }
        const int steps = divide_up(end_unit - first_unit, S::step_units);
        if (C::look_ahead > 0 && steps < C::stages) {
            a.ahead.template request<S::threads>();
        }
        wait_for_previous_kernel();
        // Not sooner: upstream's kernels may count on everything before a matmul having finished when they start.
        if constexpr (C::early_launch) {
            let_next_kernel_start();
        }
#    pragma unroll 1
        for (int step = 0; step < C::stages - 1; ++step) {
            inputs.begin(column_copies(step));
            inputs.land(column_copies(step));
            close_group_of_copies();
        }
        for (int own = threadIdx.x; own < live_columns; own += S::threads) {
            if constexpr (!C::routed) {
                columns[own].slot = first_column + own;
            }
            columns[own].factor = a.input.factors[C::routed ? columns[own].input : first_column + own];
        }

#    pragma unroll 1
        for (int step = 0; step < steps; ++step) {
            const int next = step + C::stages - 1;
            await_copies<C::stages - 2>();
            weights.begin(weight_copies(next));
            inputs.begin(column_copies(next));
            close_group_of_copies();
            if (C::look_ahead > 0 && next + 1 == steps) {
                a.ahead.template request<S::threads>();
            }
            add_step(step);
            weights.land(weight_copies(next));
            inputs.land(column_copies(next));
        }
        __syncthreads();
        share_sums();
        __syncthreads();
        if (C::split_k == 1 || hand_in()) {
            write();
        }
    }
};

#endif

template <typename C>
static __global__ void __launch_bounds__(mma_shape<C>::threads, C::occupancy) tuned_mul_mat_mma([[maybe_unused]] const mma_args a) {
#ifdef TUNER_MATRIX_DEVICE_CODE
    extern __shared__ int4                   dynamic[];
    __shared__ typename mma_block<C>::column columns[C::tile_columns];
    mma_block<C>                             block = { a, reinterpret_cast<char *>(dynamic), columns };
    block.run();
#endif
}

}  // namespace tuner
