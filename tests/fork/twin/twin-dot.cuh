#pragma once

#ifndef GGML_TWIN_MMVQ_VDR
#    define GGML_TWIN_MMVQ_VDR 4
#endif
#define VDR_TWIN_Q8_1_MMVQ GGML_TWIN_MMVQ_VDR

static __device__ __forceinline__ float vec_dot_twin_q8_1(const void * __restrict__ weights, const block_q8_1 * __restrict__ input,
                                                          const int & index, const int & first) {
    const block_twin * block  = (const block_twin *) weights + index;
    const int          half   = first / (QI_TWIN / 2);
    const int *        inputs = (const int *) input[half].qs + first % (QI_TWIN / 2);
    int                sum    = 0;
#pragma unroll
    for (int i = 0; i < VDR_TWIN_Q8_1_MMVQ; ++i) {
        const int pairs = get_int_b1(block->quants, first + i);
        sum = ggml_cuda_dp4a(__vsubss4(pairs & 0x0F0F0F0F, 0x08080808), inputs[i], sum);
        sum = ggml_cuda_dp4a(__vsubss4(pairs >> 4 & 0x0F0F0F0F, 0x08080808), inputs[i + QI_TWIN / 2], sum);
    }
    return ldexpf(sum * block->steps[half], -block->shift) * __low2float(input[half].ds);
}
