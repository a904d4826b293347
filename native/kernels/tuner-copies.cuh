// Copies of 16 bytes into shared memory that are in flight while a block computes: asynchronous ones where the device
// has them, and otherwise through registers.
#pragma once

#include "tuner-gpu.cuh"

namespace tuner {

// `each` calls what it is given with (index, to, from) for each of this thread's copies, with indices below `most`.
template <int most, bool evict_first> class copies {
public:
    template <typename Each> __device__ __forceinline__ void begin(Each each) {
#ifdef CP_ASYNC_AVAILABLE
        each([](int, char * to, const char * from) {
            const unsigned shared = __cvta_generic_to_shared(to);
            if constexpr (evict_first) {
                uint64_t policy;
                asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
                asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2;" ::"r"(shared), "l"(from), "l"(policy));
            } else {
                asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(shared), "l"(from));
            }
        });
#else
        each([&](int index, char *, const char * from) { held[index] = *reinterpret_cast<const uint4 *>(from); });
#endif
    }

    // With the same `each`, and before the next begin().
    template <typename Each> __device__ __forceinline__ void land([[maybe_unused]] Each each) {
#ifndef CP_ASYNC_AVAILABLE
        each([&](int index, char * to, const char *) { *reinterpret_cast<uint4 *>(to) = held[index]; });
#endif
    }

#ifndef CP_ASYNC_AVAILABLE
private:
    uint4 held[most];
#endif
};

__device__ __forceinline__ void close_group_of_copies() {
#ifdef CP_ASYNC_AVAILABLE
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Until the whole block's copies have arrived, but for the last `pending` groups.
template <int pending> __device__ __forceinline__ void await_copies() {
#ifdef CP_ASYNC_AVAILABLE
    asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
#endif
    __syncthreads();
}

}  // namespace tuner
