// NVIDIA's matrix instructions for 16 rows by 8 columns, from Ampere on.
//
// Lane l has rows l / 4 and l / 4 + 8 of the weights, and column l / 4 of the input. Its four sums are those rows' in
// the columns 2 * (l % 4) and the next.
#pragma once

#include "tuner-gpu.cuh"

#ifdef AMPERE_MMA_AVAILABLE
#    define TUNER_INT8_DEVICE_CODE

namespace tuner {

// To `offset` bytes behind `to`, in shared memory. A branch around it would part it from the work that hides it.
__device__ __forceinline__ void copy_16_bytes_if(bool wanted, char * to, int offset, const char * from) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16; }" ::"r"(unsigned(__cvta_generic_to_shared(to)) + offset),
                 "l"(from), "r"(int(wanted)));
}

// Sums begin at this float's bits. Up to 2^22 they then read as that much more than it, with no conversion.
constexpr float sum_origin = 12582912.0f;

// A group of 32 bytes: [side] of either row, and of the column.
__device__ __forceinline__ void multiply_bytes(float (&sums)[4], const unsigned (&upper)[2], const unsigned (&lower)[2], uint2 column) {
    int d[4];
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %10, %10, %10};"
        : "=r"(d[0]), "=r"(d[1]), "=r"(d[2]), "=r"(d[3])
        : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "r"(column.x), "r"(column.y), "r"(__float_as_int(sum_origin)));
    memcpy(sums, d, sizeof(d));
}

// One side of a group.
__device__ __forceinline__ void multiply_bytes(float (&sums)[4], unsigned upper, unsigned lower, unsigned column) {
    int d[4];
    asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%7, %7, %7, %7};"
        : "=r"(d[0]), "=r"(d[1]), "=r"(d[2]), "=r"(d[3])
        : "r"(upper), "r"(lower), "r"(column), "r"(__float_as_int(sum_origin)));
    memcpy(sums, d, sizeof(d));
}

// Adds the products of eight TF32 values. A lane has the one at l % 4, and the fourth from there.
__device__ __forceinline__ void add_products(float (&sums)[4], const unsigned (&upper)[2], const unsigned (&lower)[2], uint2 column) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "r"(column.x), "r"(column.y));
}

}  // namespace tuner

#endif
