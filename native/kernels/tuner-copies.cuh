// Stages of rows in shared memory that are filled while a block computes: by the bulk copy engine, by asynchronous
// copies of 16 bytes, or, where the device has neither, through registers.
#pragma once

#include "tuner-stages.cuh"

namespace tuner {

// If it is copied whole, clang keeps it in memory.
__device__ __forceinline__ uint4 by_words(const uint4 & four) {
    return make_uint4(four.x, four.y, four.z, four.w);
}

#ifdef CP_ASYNC_AVAILABLE
template <bool evict_first> __device__ __forceinline__ void copy_16_bytes(unsigned to, const char * from) {
    if constexpr (evict_first) {
        uint64_t policy;
        asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
        asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "l"(policy));
    } else {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from));
    }
}
#endif

// To shared memory. They have arrived once their group has been ended and waited for.
template <bool evict_first> __device__ __forceinline__ void copy_16_bytes(char * to, const char * from) {
#ifdef CP_ASYNC_AVAILABLE
    copy_16_bytes<evict_first>(unsigned(__cvta_generic_to_shared(to)), from);
#else
    *reinterpret_cast<uint4 *>(to) = by_words(*reinterpret_cast<const uint4 *>(from));
#endif
}

__device__ __forceinline__ void end_copies() {
#ifdef CP_ASYNC_AVAILABLE
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// For all of this thread's groups but the last `pending`.
template <int pending> __device__ __forceinline__ void wait_for_copies() {
#ifdef CP_ASYNC_AVAILABLE
    asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
#endif
}

// A row is copied from the 16-byte boundary ahead of it. The stride keeps a warp's loads in different banks.
constexpr int padded_row_bytes(int bytes, int alignment) {
    return 16 * (divide_up(bytes + 16 - alignment, 16) | 1);
}

// All threads of the block make every call, and `lanes` of them share a row. A row has up to `most_bytes`, at an
// address that `alignment` divides.
template <int rows, int lanes, int stages, int most_bytes, int alignment, bool bulk, bool evict_first> class row_stages {
public:
    static constexpr int row_stride = padded_row_bytes(most_bytes, alignment), stage_bytes = rows * row_stride;

    __device__ __forceinline__ explicit row_stages(char * memory) : memory(memory), ring(memory, stage_bytes) {}

    static __device__ __forceinline__ int own_row() { return threadIdx.x / lanes; }

    // How far into its place a row begins.
    static __device__ __forceinline__ int skew_of(const char * row) {
        return alignment < 16 ? reinterpret_cast<uintptr_t>(row) & (16 - alignment) : 0;
    }

    // At what this thread's row is fetched from next.
    __device__ __forceinline__ void aim(const char * row, int bytes) {
        from = row - skew_of(row) + first_byte(), left = GGML_PAD(bytes + skew_of(row), 16) - first_byte();
    }

    // By a multiple of 16 bytes.
    __device__ __forceinline__ void move(int64_t bytes) { from += bytes; }

    // Begins to fetch a step. A row that is not `wanted` holds anything.
    __device__ __forceinline__ void begin(int step, bool wanted) {
        if constexpr (bulk) {
            if (threadIdx.x % lanes == 0) {
                ring.expect(step, wanted ? left : 0);
                if (wanted) {
                    ring.template copy<evict_first>(step, own_row() * row_stride, from, left);
                }
            }
        } else {
#ifdef CP_ASYNC_AVAILABLE
            const unsigned to = __cvta_generic_to_shared(place(step));
#endif
#pragma unroll
            for (int i = 0; i < chunks; ++i) {
                if (const int at = 16 * lanes * i; at < (wanted ? left : 0)) {
#ifdef CP_ASYNC_AVAILABLE
                    copy_16_bytes<evict_first>(to + at, from + at);
#else
                    held[i] = by_words(*reinterpret_cast<const uint4 *>(from + at));
#endif
                }
            }
        }
    }

    // Ends a step's copies, or stands in for a step that is not fetched. Before the next begin().
    __device__ __forceinline__ void end([[maybe_unused]] int step) {
#ifdef CP_ASYNC_AVAILABLE
        if constexpr (!bulk) {
            end_copies();
        }
#else
#    pragma unroll
        for (int i = 0; i < chunks; ++i) {
            if (const int at = 16 * lanes * i; first_byte() + at < row_stride) {
                *reinterpret_cast<uint4 *>(place(step) + at) = by_words(held[i]);
            }
        }
#endif
    }

    // A barrier of the block, after which every step that has ended may be read, but for the last `pending`.
    template <int pending> __device__ __forceinline__ void synchronize() const {
        if constexpr (!bulk) {
            wait_for_copies<pending>();
        }
        __syncthreads();
    }

    __device__ __forceinline__ const char * read(int step) const {
        if constexpr (bulk) {
            return ring.wait(step);
        } else {
            return stage(step);
        }
    }

private:
    static constexpr int chunks = divide_up(most_bytes + 16 - alignment, 16 * lanes);

    static __device__ __forceinline__ int first_byte() { return bulk ? 0 : threadIdx.x % lanes * 16; }

    __device__ __forceinline__ char * stage(int step) const { return memory + unsigned(step) % stages * stage_bytes; }

    __device__ __forceinline__ char * place(int step) const { return stage(step) + own_row() * row_stride + first_byte(); }

#ifndef CP_ASYNC_AVAILABLE
    uint4 held[chunks] = {};
#endif

    char *                              memory;
    stage_ring<bulk ? stages : 0, rows> ring;
    const char *                        from = nullptr;
    int                                 left = 0;
};

}  // namespace tuner
