// A ring of buffers in shared memory, filled by the bulk copy engine that NVIDIA GPUs have from Hopper on.
// Elsewhere it compiles to nothing, and a kernel that needs it must decline.
#pragma once

#include "tuner-gpu.cuh"

// On RTX 50 cards the cluster form becomes a call into the driver, which reserves gigabytes for its stacks. Toolkits
// that cannot compile for those cards know no other.
#if defined(CUDART_VERSION) && CUDART_VERSION >= 12080
#    define TUNER_BULK_SPACE "shared::cta"
#else
#    define TUNER_BULK_SPACE "shared::cluster"
#endif

namespace tuner {

// Step n uses stage n % count. All threads of the block construct it and wait. Each step is announced in `parts`.
template <int count, int parts = 1> class stage_ring {
public:
    __device__ __forceinline__ stage_ring(char * memory, int stage_bytes) : memory(memory), stage_bytes(stage_bytes) {
#ifdef TUNER_HOPPER_DEVICE_CODE
        if constexpr (count > 0) {
            if (threadIdx.x == 0) {
#    pragma unroll
                for (int step = 0; step < count; ++step) {
                    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier(step)), "n"(parts) : "memory");
                }
                asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
            }
            __syncthreads();
        }
#endif
    }

    // The part is complete once this many bytes have been copied.
    __device__ __forceinline__ void expect([[maybe_unused]] int step, [[maybe_unused]] int bytes) const {
#ifdef TUNER_HOPPER_DEVICE_CODE
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier(step)), "r"(bytes) : "memory");
#endif
    }

    // Addresses and `bytes` are multiples of 16. What is read only once need not push anything else out of L2.
    template <bool evict_first>
    __device__ __forceinline__ void copy([[maybe_unused]] int step, [[maybe_unused]] int offset,
                                         [[maybe_unused]] const char * from, [[maybe_unused]] int bytes) const {
#ifdef TUNER_HOPPER_DEVICE_CODE
        const unsigned to = __cvta_generic_to_shared(stage(step) + offset);
        if constexpr (evict_first) {
            uint64_t policy;
            asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
            asm volatile("cp.async.bulk." TUNER_BULK_SPACE ".global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
                         ::"r"(to), "l"(from), "r"(bytes), "r"(barrier(step)), "l"(policy) : "memory");
        } else {
            asm volatile("cp.async.bulk." TUNER_BULK_SPACE ".global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                         ::"r"(to), "l"(from), "r"(bytes), "r"(barrier(step)) : "memory");
        }
#endif
    }

    __device__ __forceinline__ const char * wait(int step) const {
#ifdef TUNER_HOPPER_DEVICE_CODE
        for (int complete = 0; !complete;) {
            asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                         : "=r"(complete) : "r"(barrier(step)), "r"(unsigned(step) / count % 2) : "memory");
        }
#endif
        return stage(step);
    }

private:
    __device__ __forceinline__ char * stage(int step) const { return memory + unsigned(step) % count * stage_bytes; }

#ifdef TUNER_HOPPER_DEVICE_CODE
    static __device__ __forceinline__ unsigned barrier(int step) {
        __shared__ uint64_t barriers[count];
        return __cvta_generic_to_shared(&barriers[unsigned(step) % count]);
    }
#endif

    char * memory;
    int    stage_bytes;
};

}  // namespace tuner
