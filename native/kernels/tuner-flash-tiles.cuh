// Steps of the KV cache in shared memory: copied in their own type, and turned into float16 once for the whole block.
#pragma once

#include "tuner-cache.cuh"
#include "tuner-copies.cuh"

namespace tuner {

template <int bytes> __device__ __forceinline__ void copy_piece(char * to, const char * from) {
    if constexpr (bytes == 16) {
        copy_16_bytes(to, from);
    } else {
#ifdef CP_ASYNC_AVAILABLE
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(unsigned(__cvta_generic_to_shared(to))), "l"(from), "n"(bytes));
#else
        using piece                    = std::conditional_t<bytes == 8, uint2, unsigned>;
        *reinterpret_cast<piece *>(to) = *reinterpret_cast<const piece *>(from);
#endif
    }
}

// With this between rows of float16, eight of them begin in different banks.
constexpr int half_row_stride(int head_size) {
    return 2 * head_size + 16;
}

// Keys or values. All threads of the block make every call.
template <ggml_type type, int head_size, int cells, int stages, int threads> struct cache_tiles {
    using R = cached_row<type, head_size>;

    static constexpr bool packed = type != GGML_TYPE_F16;
    static constexpr int  stride = half_row_stride(head_size), stage_stride = packed ? R::bytes : stride;
    static constexpr int  stage_bytes = cells * stage_stride, bytes = stages * stage_bytes + packed * cells * stride;

    static_assert(R::alignment >= 4, "rows are copied in whole words");

    char *       memory;
    const char * first_row;
    int64_t      row_bytes;

    // `row_of` gives the cache's row for each of the step's cells.
    template <typename F> __device__ __forceinline__ void fetch(int stage, F row_of) const {
        constexpr int pieces = R::bytes / R::alignment;
#pragma unroll
        for (int first = 0; first < cells * pieces; first += threads) {
            const int cell = threads % pieces == 0 ? first / pieces + threadIdx.x / pieces : (first + threadIdx.x) / pieces;
            const int at   = (threads % pieces == 0 ? threadIdx.x : first + threadIdx.x) % pieces * R::alignment;
            if (first + threads <= cells * pieces || cell < cells) {
                copy_piece<R::alignment>(memory + stage * stage_bytes + cell * stage_stride + at, first_row + row_of(cell) * row_bytes + at);
            }
        }
    }

    // The stage's rows as float16. If they were packed, only behind a barrier.
    __device__ __forceinline__ const char * halves(int stage) const {
        if constexpr (!packed) {
            return memory + stage * stage_bytes;
        } else {
            constexpr int eights = head_size / 8;
            char * const  to     = memory + stages * stage_bytes;
#pragma unroll
            for (int first = 0; first < cells * eights; first += threads) {
                const int cell  = threads % eights == 0 ? first / eights + threadIdx.x / eights : (first + threadIdx.x) / eights;
                const int eight = (threads % eights == 0 ? threadIdx.x : first + threadIdx.x) % eights;
                if (first + threads <= cells * eights || cell < cells) {
                    cached_eight<type> own;
                    own.load(memory + stage * stage_bytes + cell * stage_stride, eight);
                    reinterpret_cast<uint4 *>(to + cell * stride)[eight] = own.halves();
                }
            }
            return to;
        }
    }
};

}  // namespace tuner
