// A product for prompts on the integer matrix cores. A block has one tile of the output, and takes k a unit at a time.
//
// The weights are copied ahead as they are packed, and unpacked in the registers of the warp that multiplies them. That
// has `row_fragments` of 16 rows by `column_fragments` of 8 columns. With a gate, a fragment's lower half is the gate's.
#pragma once

#include "tuner-byte-columns.cuh"
#include "tuner-copies.cuh"
#include "tuner-int8-instructions.cuh"

namespace tuner {

template <typename C> struct int8_shape {
    using W = as_bytes<C::type>;

    static constexpr int threads = C::warps_m * C::warps_n * 32, matrices = C::gated ? 2 : 1;
    static constexpr int tile_rows = C::warps_m * C::row_fragments * 16 / matrices, tile_columns = C::warps_n * C::column_fragments * 8;
    static constexpr int row_stride = padded_row_bytes(W::unit_bytes, W::alignment), weight_bytes = matrices * tile_rows * row_stride;
    static constexpr int stage_bytes = weight_bytes + tile_columns * sizeof(byte_unit), shared_bytes = C::stages * stage_bytes;
};

struct int8_args {
    const char *      matrices[2];  // weights, gate
    const byte_unit * input;
    gathered_slots    gathered;
    float *           output;
    epilogue          fused;
    routing           route;
    int               rows, k, row_bytes, columns;
};

#ifdef TUNER_INT8_DEVICE_CODE

template <typename C> struct int8_block {
    using S = int8_shape<C>;
    using W = typename S::W;

    static constexpr int M = C::row_fragments, N = C::column_fragments;
    // A column's steps and sums lie in four pieces of 16 bytes. Pairs of columns have them in different orders, and so
    // in different banks.
    static constexpr int first_piece = offsetof(byte_unit, steps) / 16;

    const int8_args & a;
    char *            memory;
    int *             slots;  // of the tile's columns, with experts
    int *             inputs;

    int         first_row, first_column;
    column_tile tile;
    float       totals[M][N][4];

    static __device__ __forceinline__ int line() { return threadIdx.x % 32 / 4; }

    static __device__ __forceinline__ int lane() { return threadIdx.x % 4; }

    static __device__ __forceinline__ int warp_column() { return threadIdx.x / 32 / C::warps_m * N * 8; }

    // In the tile. `lower` is the fragment's second half.
    static __device__ __forceinline__ int own_row(int m, int lower) {
        return (threadIdx.x / 32 % C::warps_m * M + m) * (16 / S::matrices) + (C::gated ? 0 : 8 * lower) + line();
    }

    static __device__ __forceinline__ int piece_place(int column, int piece) { return 16 * (piece < first_piece ? piece : piece ^ column / 2 % 4); }

    // From a matrix's start to the tile's.
    __device__ __forceinline__ int64_t first_byte() const { return (int64_t(tile.expert) * a.rows + first_row) * a.row_bytes; }

    // How far behind a 16-byte boundary a row's unit begins. It is copied from there.
    __device__ __forceinline__ int skew_of(int row, int unit) const {
        return (unsigned(first_byte()) + row * a.row_bytes + unit * W::unit_bytes) & (16 - W::alignment);
    }

    // A thread has the same 16 bytes of each line that it takes, so that their addresses differ by constants.
    template <int lines, int pieces, typename F> static __device__ __forceinline__ void each_piece(int wanted, F copy) {
        constexpr int at_once = S::threads / pieces;
        const int     first = threadIdx.x / pieces, left = S::threads % pieces == 0 || first < at_once ? wanted - first : 0;
#    pragma unroll
        for (int ahead = 0; ahead < lines; ahead += at_once) {
            copy(first, ahead, threadIdx.x % pieces, ahead < left);
        }
    }

    __device__ __forceinline__ void fetch_weights(int unit, char * stage) const {
        constexpr int pieces = divide_up(W::unit_bytes + 16 - W::alignment, 16);
        const int     bytes  = W::whole_units ? W::unit_bytes : min(W::unit_bytes, a.row_bytes - unit * W::unit_bytes);
        // Every row's address would otherwise have registers of its own.
        const unsigned row_bytes = kept(a.row_bytes), skew = skew_of(0, unit);
        each_piece<S::tile_rows, pieces>(min(a.rows - first_row, S::tile_rows), [&](int first, int ahead, int piece, bool wanted) {
            const unsigned begin = skew + (first + ahead) * row_bytes, own = (W::alignment < 16 ? begin & ~15 : begin) + 16 * piece;
#    pragma unroll
            for (int matrix = 0; matrix < S::matrices; ++matrix) {
                const char * from = a.matrices[matrix] + first_byte() + (unit * W::unit_bytes - int(skew));
                copy_16_bytes_if(wanted && (W::alignment == 16 || own < begin + bytes), stage + first * S::row_stride + 16 * piece,
                                 (matrix * S::tile_rows + ahead) * S::row_stride, from + own);
            }
        });
    }

    template <int from_piece, int pieces> __device__ __forceinline__ void fetch_columns(int unit, char * stage) const {
        const byte_unit * all = a.input + unit * a.columns + (C::routed ? 0 : first_column);
        each_piece<S::tile_columns, pieces>(tile.count, [&](int first, int ahead, int piece, bool wanted) {
            const char * own  = reinterpret_cast<const char *>(all + (C::routed ? 0 : first)) + 16 * (from_piece + piece);
            const int    more = C::routed ? inputs[wanted ? first + ahead : 0] : ahead;
            const int    to   = from_piece ? piece_place(first + ahead % 8, from_piece + piece) : 16 * piece;
            copy_16_bytes_if(wanted, stage + first * sizeof(byte_unit) + to, S::weight_bytes + ahead * sizeof(byte_unit), own + more * sizeof(byte_unit));
        });
    }

    // Rows and columns past the end hold anything, and so do their sums.
    __device__ __forceinline__ void fetch(int unit, int stage) const {
        if (unit * unit_values < a.k) {
            char * const to = memory + stage * S::stage_bytes;
            fetch_weights(unit, to);
            fetch_columns<0, first_piece>(unit, to);
            fetch_columns<first_piece, W::has_minimums ? 4 : 2>(unit, to);
        }
        end_copies();
    }

    // One unit in shared memory, as this lane reads it.
    struct operands {
        const char *memory, *columns;
        int         rows[M][2];

        __device__ __forceinline__ typename W::unit row(int m, int lower) const { return { memory, rows[m][lower] }; }

        template <typename T> __device__ __forceinline__ T of_column(int n, int column, int piece, int offset) const {
            return *reinterpret_cast<const T *>(columns + (8 * n + column) * sizeof(byte_unit) + piece_place(column, piece) + offset);
        }
    };

    __device__ __forceinline__ operands staged(int unit, int stage) const {
        operands own = { memory + stage * S::stage_bytes, memory + stage * S::stage_bytes + S::weight_bytes + warp_column() * sizeof(byte_unit), {} };
#    pragma unroll
        for (int i = 0; i < 2 * M; ++i) {
            const int matrix = C::gated ? i % 2 : 0, row = own_row(i / 2, i % 2);
            own.rows[i / 2][i % 2] = (matrix * S::tile_rows + row) * S::row_stride + skew_of(row, unit);
        }
        return own;
    }

    // The sums of a group, times their rows' steps. The origin goes in the same rounding.
    static __device__ __forceinline__ void weigh(float (&sums)[4], const byte_group (&rows)[2], uint2 column) {
        [[maybe_unused]] float second[4];
        if constexpr (W::steps_by_side) {
            multiply_bytes(sums, rows[0].sides[0], rows[1].sides[0], column.x);
            multiply_bytes(second, rows[0].sides[1], rows[1].sides[1], column.y);
        } else {
            multiply_bytes(sums, rows[0].sides, rows[1].sides, column);
        }
#    pragma unroll
        for (int i = 0; i < 4; ++i) {
            const float * steps = rows[i / 2].steps;
            sums[i]             = fmaf(sums[i], steps[0], -sum_origin * (W::steps_by_side ? steps[0] + steps[1] : steps[0]));
            if constexpr (W::steps_by_side) {
                sums[i] = fmaf(second[i], steps[1], sums[i]);
            }
        }
    }

    // For the first `count` fragments of columns.
    template <int count> __device__ __forceinline__ void add_run(const operands & from, int run) {
        byte_group rows[2][M][2];
#    pragma unroll
        for (int i = 0; i < 4 * M; ++i) {
            rows[i % 2][i / 4][i / 2 % 2] = W::group(from.row(i / 4, i / 2 % 2), run, i % 2, lane());
        }
#    pragma unroll
        for (int n = 0; n < count; ++n) {
            const uint4 quants = from.template of_column<uint4>(n, line(), 0, 64 * run + 16 * lane());
            float2      steps[2];
#    pragma unroll
            for (int i = 0; i < 2; ++i) {
                steps[i] = from.template of_column<float2>(n, 2 * lane() + i, first_piece + run / 2, run % 2 * 8);
            }
#    pragma unroll
            for (int at = 0; at < 2 * M; ++at) {
                const int second = at / M, m = at % M;
                float     sums[4];
                weigh(sums, rows[second][m], second ? make_uint2(quants.z, quants.w) : make_uint2(quants.x, quants.y));
#    pragma unroll
                for (int i = 0; i < 4; ++i) {
                    totals[m][n][i] = fmaf(sums[i], second ? steps[i % 2].y : steps[i % 2].x, totals[m][n][i]);
                }
            }
        }
    }

    template <int count> __device__ __forceinline__ void take_off_minimums(const operands & from) {
        unsigned rows[M][2][2];
#    pragma unroll
        for (int i = 0; i < 4 * M; ++i) {
            rows[i / 4][i / 2 % 2][i % 2] = rounded_to_tf32(-W::minimum(from.row(i / 4, i / 2 % 2), i % 2, lane()));
        }
#    pragma unroll
        for (int n = 0; n < count; ++n) {
            const auto sum    = [&](int last) { return from.template of_column<unsigned>(n, line(), first_piece + 2 + last, 4 * lane()); };
            const auto column = make_uint2(sum(0), sum(1));
#    pragma unroll
            for (int m = 0; m < M; ++m) {
                add_products(totals[m][n], rows[m][0], rows[m][1], column);
            }
        }
    }

    template <int count> __device__ __forceinline__ void add_unit(const operands & from, int runs) {
#    pragma unroll C::unroll
        for (int run = 0; run < (W::whole_units ? 4 : min(runs, 4)); ++run) {
            add_run<count>(from, run);
            // Otherwise ptxas loads so far ahead that the registers spill.
            __syncwarp();
        }
        if constexpr (W::has_minimums) {
            take_off_minimums<count>(from);
        }
    }

    // The bias may be the output's own memory, which only this thread writes there.
    __device__ __forceinline__ void write() const {
        constexpr int outputs = 2 * M / S::matrices;
#    pragma unroll
        for (int at = 0; at < 2 * N; ++at) {
            const int column = warp_column() + at / 2 * 8 + 2 * lane() + at % 2;
            if (column < tile.count) {
                const int       first = (C::routed ? slots[column] : first_column + column) * a.rows;
                const auto      row   = [&](int i) { return first_row + (C::gated ? own_row(i, 0) : own_row(i / 2, i % 2)); };
                epilogue::terms terms[outputs];
#    pragma unroll
                for (int i = 0; i < outputs; ++i) {
                    if (row(i) < a.rows) {
                        terms[i] = a.fused.template load<C::gated>((C::routed ? tile.expert * a.rows : first) + row(i), tile.expert);
                    }
                }
#    pragma unroll
                for (int i = 0; i < outputs; ++i) {
                    const float * sums = totals[C::gated ? i : i / 2][at / 2] + at % 2;
                    if (row(i) < a.rows) {
                        a.output[first + row(i)] = a.fused.template apply<C::gated>(terms[i], sums[C::gated ? 0 : i % 2 * 2], sums[2]);
                    }
                }
            }
        }
    }

    // Neighbouring blocks share what is larger: a dense matrix's rows, or with experts the columns. False if it has no tile.
    __device__ __forceinline__ bool find_tile() {
        const int index = C::routed ? blockIdx.y : blockIdx.x;
        first_row = (C::routed ? blockIdx.x : blockIdx.y) * S::tile_rows, first_column = index * S::tile_columns;
        if constexpr (C::routed) {
            if (index >= *a.gathered.tile_count) {
                return false;
            }
            tile = a.gathered.tiles[index];
            for (int column = threadIdx.x; column < tile.count; column += S::threads) {
                inputs[column] = a.route.column(slots[column] = a.gathered.slots[first_column + column]);
            }
            __syncthreads();
        } else {
            tile = { 0, min(a.route.slots - first_column, S::tile_columns) };
        }
        return true;
    }

    __device__ __forceinline__ void run() {
        wait_for_previous_kernel();
        if (!find_tile()) {
            return;
        }
#    pragma unroll 1
        for (int unit = 0; unit < C::stages - 1; ++unit) {
            fetch(unit, unit);
        }
        const int columns = tile.count - warp_column();
#    pragma unroll 1
        for (int unit = 0, stage = 0; unit * unit_values < a.k; ++unit, stage = stage + 1 < C::stages ? stage + 1 : 0) {
            wait_for_copies<C::stages - 2>();
            __syncthreads();
            fetch(unit + C::stages - 1, (stage ? stage : C::stages) - 1);
            const int runs = (a.k - unit * unit_values) / run_values;
            if (columns > (C::routed ? N / 2 * 8 : 0)) {
                add_unit<N>(staged(unit, stage), runs);
            } else if (C::routed && columns > 0) {
                add_unit<N / 2>(staged(unit, stage), runs);
            }
        }
        write();
    }
};

#endif

template <typename C>
static __global__ void __launch_bounds__(int8_shape<C>::threads, C::blocks_per_cu) tuned_mul_mat_int8([[maybe_unused]] const int8_args a) {
#ifdef TUNER_INT8_DEVICE_CODE
    extern __shared__ int4 dynamic[];
    __shared__ int         places[2][C::routed ? int8_shape<C>::tile_columns : 1];
    int8_block<C>          block = { a, reinterpret_cast<char *>(dynamic), places[0], places[1], 0, 0, {}, {} };
    block.run();
#endif
}

}  // namespace tuner
