// Steps of the KV cache in shared memory: copied in their own type, and turned into float16 once for the whole block.
#pragma once

#include "tuner-cache.cuh"
#include "tuner-copies.cuh"

namespace tuner {

// With this between rows of float16, eight of them begin in different banks.
constexpr int half_row_stride(int head_size) {
    return 2 * head_size + 16;
}

// Keys or values. All threads of the block make every call. A row is copied from the 16-byte boundary ahead of it, which
// is as far ahead in every cell.
template <ggml_type type, int head_size, int cells, int stages, int threads> struct cache_tiles {
    using R = cached_row<type, head_size>;

    static constexpr bool packed = type != GGML_TYPE_F16;
    static constexpr int  pieces = divide_up(R::bytes + 16 - R::alignment, 16);
    static constexpr int  stride = half_row_stride(head_size), stage_stride = packed ? 16 * pieces : stride;
    static constexpr int  stage_bytes = cells * stage_stride, bytes = stages * stage_bytes + packed * cells * stride;

    char *       memory;
    const char * first_row;
    int64_t      row_bytes;

    __device__ __forceinline__ int skew() const { return R::alignment < 16 ? reinterpret_cast<uintptr_t>(first_row) % 16 : 0; }

    // `row_of` gives the cache's row for each of the step's cells. A thread has the same piece of each row that it takes.
    template <typename F> __device__ __forceinline__ void fetch(int stage, F row_of) const {
        constexpr int at_once = threads / pieces;
        const int     first = threadIdx.x / pieces, at = threadIdx.x % pieces * 16;
        if (first < at_once && at < skew() + R::bytes) {
#pragma unroll
            for (int ahead = 0; ahead < cells; ahead += at_once) {
                if (const int cell = first + ahead; ahead + at_once <= cells || cell < cells) {
                    copy_16_bytes(memory + stage * stage_bytes + cell * stage_stride + at, first_row + (at - skew()) + row_of(cell) * row_bytes);
                }
            }
        }
    }

    // The stage's rows as float16. If they were packed, only behind a barrier.
    __device__ __forceinline__ const char * halves(int stage) const {
        if constexpr (!packed) {
            return memory + stage * stage_bytes;
        } else {
            constexpr int eights = head_size / 8, at_once = threads / eights, turns = divide_up(cells, at_once), together = turns < 4 ? turns : 4;
            const int     first = threadIdx.x / eights, eight = threadIdx.x % eights;
            char * const  to    = memory + stages * stage_bytes;
            // Threads past the last cell write it again.
            const auto cell = [&](int turn) { return threads % eights == 0 && (turn + 1) * at_once <= cells ? first + turn * at_once : min(first + turn * at_once, cells - 1); };
            // The compiler cannot move a load ahead of a store to the same memory, so several are made first.
#pragma unroll
            for (int turn = 0; turn < turns; turn += together) {
                cached_eight<type> own[together];
#pragma unroll
                for (int i = 0; i < together; ++i) {
                    own[i].load(memory + stage * stage_bytes + cell(turn + i) * stage_stride + skew(), eight);
                }
#pragma unroll
                for (int i = 0; i < together; ++i) {
                    reinterpret_cast<uint4 *>(to + cell(turn + i) * stride)[eight] = own[i].halves();
                }
            }
            return to;
        }
    }
};

}  // namespace tuner
