// A tunable matrix-vector product: over upstream's vec_dot functions, or ours for weights that are floats.
//
// A block of `nwarps` warps is cut into row groups of `threads_per_row` threads. Each group sums
// `rows_per_thread` rows, and the block's rows make one tile. A dense batch is summed in one pass over the weights;
// with experts, each slot has its own blocks. With `stages`, whole tiles reach shared memory ahead of their turn and
// are summed from there. docs/search-spaces.md lists the parameters.
#pragma once

#include "tuner-epilogue.cuh"
#include "tuner-floats.cuh"
#include "tuner-look-ahead.cuh"
#include "tuner-norm.cuh"
#include "tuner-siblings.cuh"
#include "tuner-tiles.cuh"
#include "tuner-wide.cuh"

#include <type_traits>

namespace tuner {

// For the parameters that a config leaves out.
struct mmvq_defaults {
    static constexpr int split_k = 1, stages = 0, evict_first = 0, look_ahead = 0;
    // The threads copy the tiles, through this many registers of 16 bytes. Below 0, the copy engine does.
    static constexpr int held = -1;

    static constexpr bool normed = false, has_siblings = false;
};

struct mmvq_args {
    const char * matrices[2];  // weights, gate
    const void * input;        // floats, or q8_1 blocks where a kernel of its own has quantized them
    float *      output;
    float *      partial_sums;  // [split][matrix][row]
    int          rows;
    int          blocks_per_row;
    int          columns;  // of a dense batch: up to the kernel's own
    epilogue     fused;
    routing      route;
    const char * shared_matrices[2];
    float *      shared_output;
    look_ahead   ahead;
    input_norm   norm;
    unsigned     block, blocks;  // among those that share the matrix
};

template <typename C> struct mmvq_shape {
    using input_block = typename C::input_block;

    static constexpr bool quantizes = std::is_same_v<input_block, block_q8_1>;
    // Otherwise the kernel reads what one of its own has quantized.
    static constexpr bool reads_floats = C::inline_quantize || !quantizes;

    static constexpr int threads       = C::nwarps * C::warp_size;
    static constexpr int tile_rows     = threads / C::threads_per_row * C::rows_per_thread;
    static constexpr int matrices      = C::gated ? 2 : 1;
    // The sums that belong to one row: for each column of the batch, the weights' and then the gate's.
    static constexpr int sums          = matrices * C::columns;
    static constexpr int warps_per_row = divide_up(C::threads_per_row, C::warp_size);
    static constexpr int block_values  = C::block_values;
    static constexpr int input_blocks  = block_values / QK8_1;
    // A weight block is read in several calls of the dot product, and a thread makes `slices` neighbouring ones.
    static constexpr int threads_per_block = C::calls / C::slices;

    using tiles = std::conditional_t<(C::held < 0), bulk_tiles<C::stages, matrices, C::evict_first>,
                                     thread_tiles<C::stages, matrices, threads, C::held>>;

    static_assert(C::columns == 1 || !C::routed, "only a dense product takes several columns");
    static_assert(C::split_k == 1 || (C::columns == 1 && !C::routed), "k is only split for one dense column");
    static_assert(C::stages == 0 || (C::split_k == 1 && C::blocks_per_cu > 0), "a stage holds whole rows, and is reused");
    static_assert(threads % C::threads_per_row == 0, "row groups must fill the block");
    static_assert((C::threads_per_row & (C::threads_per_row - 1)) == 0, "threads_per_row must be a power of two");
    static_assert(C::rows_per_thread <= C::threads_per_row, "each row needs a thread to write it");
    static_assert(threads_per_block * C::slices == C::calls, "slices must divide a weight block");
};

// The blocks that split k share the request: it does not matter to L2 who asks.
template <typename C> __device__ __forceinline__ void prefetch_tile(const mmvq_args & a, int tile) {
    using S                 = mmvq_shape<C>;
    const int64_t row_bytes = int64_t(a.blocks_per_row) * C::block_bytes;
    const int64_t first     = int64_t(tile) * S::tile_rows;
    if (first >= a.rows) {
        return;
    }
    const int64_t bytes = min(S::tile_rows, int(a.rows - first)) * row_bytes;
#pragma unroll
    for (int m = 0; m < S::matrices; ++m) {
        prefetch<S::threads>(a.matrices[m], first * row_bytes + bytes * blockIdx.y / C::split_k,
                             first * row_bytes + bytes * (blockIdx.y + 1) / C::split_k);
    }
}

template <typename C> __host__ __device__ int64_t tile_bytes(int blocks_per_row) {
    return int64_t(mmvq_shape<C>::tile_rows) * blocks_per_row * C::block_bytes;
}

// Of the block's tile number `step`: the weights, and then the gate.
template <typename C> __device__ __forceinline__ auto source_of(const mmvq_args & a, int step) {
    using S             = mmvq_shape<C>;
    const int64_t tile  = a.block + int64_t(step) * a.blocks;
    const int64_t rows  = a.rows - tile * S::tile_rows;
    const int     whole = tile_bytes<C>(a.blocks_per_row);
    tile_source<S::matrices> source;
    source.bytes = rows >= S::tile_rows ? whole : rows > 0 ? int(rows) * a.blocks_per_row * C::block_bytes : 0;
#pragma unroll
    for (int m = 0; m < S::matrices; ++m) {
        source.from[m] = a.matrices[m] + tile * whole;
    }
    return source;
}

template <typename C> __device__ __forceinline__ float dot_part(const void * block, const typename C::input_block * input, unsigned part) {
    using at_once = wide<C::type, mmvq_shape<C>::threads_per_block>;
    if constexpr (at_once::exists) {
        return at_once::dot(block, input, part);
    } else {
        float sum = 0.0f;
#pragma unroll
        for (int s = 0; s < C::slices; ++s) {
            sum += C::dot(block, input, part * C::slices + s);
        }
        return sum;
    }
}

// This thread's share of its rows, over `blocks` weight blocks from `first_block` on. The matrices have `rows` rows.
// Columns past `columns` are the last one again, and are never written.
template <typename C, int M, int R>
__device__ __forceinline__ void sum_rows(const char * const (&matrices)[2], int rows, int blocks_per_row,
                                         const typename C::input_block * input, int columns, int first_row, int first_block,
                                         int blocks, float (&sums)[M][R]) {
    using S      = mmvq_shape<C>;
    using offset = std::conditional_t<C::stages == 0, int64_t, int>;
    offset offsets[R];
#pragma unroll
    for (int r = 0; r < R; ++r) {
        // Rows past the end read the last one again, and are never written.
        offsets[r] = (offset(min(first_row + r, rows - 1)) * blocks_per_row + first_block) * C::block_bytes;
    }
    const unsigned lane  = threadIdx.x % C::threads_per_row;
    const unsigned items = blocks * S::threads_per_block;
#pragma unroll C::unroll
    for (unsigned step = 0; step + lane < items; step += C::threads_per_row) {
        // Spelled so that the compiler sees a constant `part` whenever a row group covers whole weight blocks.
        constexpr bool whole = C::threads_per_row % S::threads_per_block == 0;
        const unsigned block = whole ? step / S::threads_per_block + lane / S::threads_per_block
                                     : (step + lane) / S::threads_per_block;
        const unsigned part  = (whole ? lane : step + lane) % S::threads_per_block;
#pragma unroll
        for (int m = 0; m < M; ++m) {
#pragma unroll
            for (int r = 0; r < R; ++r) {
                sums[m][r] += dot_part<C>(matrices[m % S::matrices] + offsets[r] + block * C::block_bytes,
                                          input + (block + min(m / S::matrices, columns - 1) * blocks) * S::input_blocks, part);
            }
        }
    }
}

// Leaves in `total` the sums of row `lane` of this thread's group, for lanes below rows_per_thread.
// `turn` alternates between calls, so that one barrier is enough.
template <typename C, int M, int R>
__device__ __forceinline__ void reduce_rows(float (&sums)[M][R], [[maybe_unused]] int turn, float (&total)[M]) {
    using S             = mmvq_shape<C>;
    constexpr int width = C::threads_per_row < C::warp_size ? C::threads_per_row : C::warp_size;
    const int     lane  = threadIdx.x % width;
#pragma unroll
    for (int m = 0; m < M; ++m) {
#pragma unroll
        for (int r = 0; r < R; ++r) {
            const float sum = lane_sum<width>(sums[m][r]);
            total[m]        = lane == r ? sum : total[m];
        }
    }
    if constexpr (S::warps_per_row > 1) {
        __shared__ float by_warp[2][C::nwarps][M][R];
        const int        warp = threadIdx.x / C::warp_size;
        if (lane < R) {
#pragma unroll
            for (int m = 0; m < M; ++m) {
                by_warp[turn][warp][m][lane] = total[m];
            }
        }
        __syncthreads();
        if (threadIdx.x % C::threads_per_row < R) {
#pragma unroll
            for (int m = 0; m < M; ++m) {
#pragma unroll
                for (int other = 1; other < S::warps_per_row; ++other) {
                    total[m] += by_warp[turn][warp + other][m][lane];
                }
            }
        }
    }
}

// Points `a` at this block's slot, and gives its expert. The shared expert has the slots behind the routed ones.
template <typename C> __device__ __forceinline__ int enter_slot(mmvq_args & a) {
    using S           = mmvq_shape<C>;
    const int  slot   = blockIdx.z;
    const bool shared = C::gated && slot >= a.route.slots;
    const int  expert = shared ? 0 : a.route.expert(slot);
    const int  column = shared ? slot - a.route.slots : a.route.column(slot);
#pragma unroll
    for (int m = 0; m < S::matrices; ++m) {
        a.matrices[m] = shared ? a.shared_matrices[m]
                               : a.matrices[m] + int64_t(expert) * a.rows * a.blocks_per_row * C::block_bytes;
    }
    constexpr int block_bytes = S::reads_floats ? S::block_values * sizeof(float) : S::input_blocks * sizeof(block_q8_1);
    a.input                   = static_cast<const char *>(a.input) + int64_t(column) * a.blocks_per_row * block_bytes;
    a.output                  = shared ? a.shared_output + int64_t(column) * a.rows : a.output + int64_t(slot) * a.rows;
    return expert;
}

template <typename C> __device__ __forceinline__ void multiply_vectors(mmvq_args & a) {
    using S    = mmvq_shape<C>;
    int expert = 0;
    // Which expert's weights to fetch is the result of an earlier kernel.
    if constexpr (C::routed) {
        wait_for_previous_kernel();
        expert = enter_slot<C>(a);
    }
    // The stages, and behind them the quantized input.
    extern __shared__ int4 dynamic[];
    const int              stage_bytes = C::stages ? S::matrices * tile_bytes<C>(a.blocks_per_row) : 0;
    typename S::tiles      tiles(reinterpret_cast<char *>(dynamic), stage_bytes / S::matrices);
    if constexpr (C::stages > 0) {
#pragma unroll
        for (int step = 0; step < C::stages; ++step) {
            tiles.hold(source_of<C>(a, step));
            tiles.fill(step, source_of<C>(a, step));
        }
    }
#pragma unroll
    for (int ahead = 0; ahead < C::prefetch; ++ahead) {
        prefetch_tile<C>(a, a.block + (C::stages + ahead) * a.blocks);
    }
    // A block turns to the weights of later matmuls now if it has asked for all of its own, and otherwise as it ends.
    constexpr int reach         = C::stages + C::prefetch > 0 ? C::stages + C::prefetch : 1;
    const auto    asked_for_all = [&] { return int64_t(a.block + reach * a.blocks) * S::tile_rows >= a.rows; };
    if (C::look_ahead > 0 && asked_for_all()) {
        a.ahead.request<S::threads>();
    }
    normalizer<S::threads, C::columns> normalize;
    if constexpr (C::normed && C::inline_quantize) {
        normalize.begin(a.norm, a.blocks_per_row * S::block_values);
    }
    if constexpr (!C::routed) {
        wait_for_previous_kernel();
    }
    // Not sooner: upstream's kernels may count on everything before a matmul having finished when they start.
    if constexpr (C::early_launch) {
        let_next_kernel_start();
    }

    const int first_block = a.blocks_per_row * blockIdx.y / C::split_k;
    const int blocks      = C::split_k == 1 ? a.blocks_per_row : a.blocks_per_row * (blockIdx.y + 1) / C::split_k - first_block;

    const int                       columns = C::columns <= 2 ? C::columns : a.columns;
    const typename S::input_block * input;
    if constexpr (C::inline_quantize) {
        const auto own  = reinterpret_cast<typename S::input_block *>(dynamic + C::stages * stage_bytes / sizeof(int4));
        const auto from = static_cast<const float *>(a.input) + first_block * S::block_values;
        if constexpr (C::normed) {
            normalize.finish(from, own, columns);
        } else {
            quantize<S::threads, C::columns == 1 ? 2 : 4>(from, own, columns * blocks * S::block_values);
        }
        __syncthreads();
        input = own;
    } else {
        input = static_cast<const typename S::input_block *>(a.input) + first_block * S::input_blocks;
    }

    const int lane = threadIdx.x % C::threads_per_row;
    for (int tile = a.block, step = 0; tile * S::tile_rows < a.rows; tile += a.blocks, ++step) {
        if constexpr (C::prefetch > 0 && C::blocks_per_cu > 0) {
            prefetch_tile<C>(a, tile + reach * a.blocks);
        }
        const int  first_row = tile * S::tile_rows + threadIdx.x / C::threads_per_row * C::rows_per_thread;
        const int  row       = first_row + lane;
        const bool writes    = lane < C::rows_per_thread && row < a.rows;

        epilogue::terms terms[C::columns];
#pragma unroll
        for (int column = 0; column < C::columns; ++column) {
            if (C::split_k == 1 && writes && column < columns) {
                terms[column] = a.fused.load<C::gated>(int64_t(expert + column) * a.rows + row, expert);
            }
        }
        float sums[S::sums][C::rows_per_thread] = {};
        float total[S::sums]                    = {};
        if constexpr (C::stages > 0) {
            const char * const staged      = tiles.wait(step);
            const char * const matrices[2] = { staged, staged + stage_bytes / S::matrices };
            const int          before      = tile * S::tile_rows;
            tiles.hold(source_of<C>(a, step + C::stages));
            sum_rows<C>(matrices, a.rows - before, a.blocks_per_row, input, columns, first_row - before, 0, blocks, sums);
        } else {
            sum_rows<C>(a.matrices, a.rows, a.blocks_per_row, input, columns, first_row, first_block, blocks, sums);
        }
        reduce_rows<C>(sums, step % 2, total);
        if constexpr (C::stages > 0) {
            // Every thread must have left the stage. Where warps share a row, reduce_rows has seen to that.
            if constexpr (S::warps_per_row == 1) {
                __syncthreads();
            }
            tiles.fill(step + C::stages, source_of<C>(a, step + C::stages));
        }

        if (writes) {
            if constexpr (C::split_k == 1) {
#pragma unroll
                for (int column = 0; column < C::columns; ++column) {
                    if (const float * own = total + column * S::matrices; column < columns) {
                        a.output[int64_t(column) * a.rows + row] = a.fused.apply<C::gated>(terms[column], own[0], own[S::matrices - 1]);
                    }
                }
            } else {
#pragma unroll
                for (int m = 0; m < S::matrices; ++m) {
                    a.partial_sums[int64_t(blockIdx.y * S::matrices + m) * a.rows + row] = total[m];
                }
            }
        }
        if constexpr (C::blocks_per_cu == 0) {
            break;
        }
    }
    if (C::look_ahead > 0 && !asked_for_all()) {
        a.ahead.request<S::threads>();
    }
}

// With siblings, there is a config for each of their types. They differ in nothing else.
template <typename C, typename... Others>
static __global__ void __launch_bounds__(mmvq_shape<C>::threads) tuned_mul_mat_vec_q(mmvq_args a, [[maybe_unused]] const matrix_parts parts) {
    if constexpr (C::has_siblings) {
        const matrix_part & own = parts.own();
        const int           k   = a.blocks_per_row * C::block_values;
        a.matrices[0] = own.weights, a.output = own.output, a.rows = own.rows;
        a.block = blockIdx.x - own.first_block, a.blocks = own.blocks;
        with_config<C, Others...>(own.config, [&](auto config) {
            a.blocks_per_row = k / decltype(config)::block_values;
            multiply_vectors<decltype(config)>(a);
        });
    } else {
        a.block = blockIdx.x, a.blocks = gridDim.x;
        multiply_vectors<C>(a);
    }
}

constexpr int join_threads = 256;

// Adds the splits in a fixed order, so that the result is the same on every run.
template <bool gated> static __global__ void __launch_bounds__(join_threads) join_splits(mmvq_args a, int splits) {
    wait_for_previous_kernel();
    let_next_kernel_start();
    constexpr int matrices = gated ? 2 : 1;
    const int     row      = blockIdx.x * join_threads + threadIdx.x;
    if (row >= a.rows) {
        return;
    }
    float total[2] = {};
    for (int part = 0; part < splits; ++part) {
#pragma unroll
        for (int m = 0; m < matrices; ++m) {
            total[m] += a.partial_sums[int64_t(part * matrices + m) * a.rows + row];
        }
    }
    a.output[row] = a.fused.apply<gated>(a.fused.load<gated>(row, 0), total[0], total[1]);
}

}  // namespace tuner
