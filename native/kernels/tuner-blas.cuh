// A dense product through BLAS: float16 operands, float32 sums, and the weights converted `chunk_mb` at a time.
#pragma once

#include "tuner-dequantize.cuh"
#include "tuner-unfused.cuh"

namespace tuner {

constexpr int narrow_threads = 256, narrow_blocks = 1024;

__device__ __forceinline__ float block_max(float value) {
    __shared__ float shared[narrow_threads];
    shared[threadIdx.x] = value;
    for (int width = narrow_threads / 2; width > 0; width /= 2) {
        __syncthreads();
        if (int(threadIdx.x) < width) {
            shared[threadIdx.x] = fmaxf(shared[threadIdx.x], shared[threadIdx.x + width]);
        }
    }
    __syncthreads();
    return shared[0];
}

// Converts this thread's share of the input, times `factor`, and gives the largest magnitude in it.
__device__ __forceinline__ float narrow(const float * from, half * to, int64_t values, float factor) {
    float peak = 0.0f;
#pragma unroll 4
    for (int64_t i = blockIdx.x * narrow_threads + threadIdx.x; i < values / 4; i += narrow_blocks * narrow_threads) {
        const float4 v        = reinterpret_cast<const float4 *>(from)[i];
        const half2  pairs[2] = { __floats2half2_rn(v.x * factor, v.y * factor), __floats2half2_rn(v.z * factor, v.w * factor) };
        int2         both;
        memcpy(&both, pairs, sizeof(both));
        reinterpret_cast<int2 *>(to)[i] = both;
        peak = fmaxf(fmaxf(peak, fmaxf(fabsf(v.x), fabsf(v.y))), fmaxf(fabsf(v.z), fabsf(v.w)));
    }
    return peak;
}

static __global__ void __launch_bounds__(narrow_threads) narrow_input(const float * from, half * to, int64_t values, float * peaks) {
    wait_for_previous_kernel();
    const float peak = block_max(narrow(from, to, values, 1.0f));
    if (threadIdx.x == 0) {
        peaks[blockIdx.x] = peak;
    }
}

// Activations can be beyond float16's range, or so small that it has few digits for them. Only then are they converted
// again, scaled by a power of two that the product's factor undoes.
static __global__ void __launch_bounds__(narrow_threads)
    rescale_input(const float * from, half * to, int64_t values, const float * peaks, float * factors) {
    wait_for_previous_kernel();
    float peak = 0.0f;
    for (int i = threadIdx.x; i < narrow_blocks; i += narrow_threads) {
        peak = fmaxf(peak, peaks[i]);
    }
    peak             = block_max(peak);
    const bool fits  = (peak >= 0.125f && peak < 32768.0f) || peak < 1e-30f || peak > 1e30f;
    const int  shift = fits ? 0 : 14 - ilogbf(peak);
    if (blockIdx.x == 0 && threadIdx.x == 0) {
        factors[0] = ldexpf(1.0f, -shift);
        factors[1] = 0.0f;
    }
    if (!fits) {
        narrow(from, to, values, ldexpf(1.0f, shift));
    }
}

#ifdef GGML_USE_HIP
static __global__ void __launch_bounds__(narrow_threads) rescale_output(float * output, int64_t values, const float * factors) {
    const float factor = factors[0];
    for (int64_t i = blockIdx.x * narrow_threads + threadIdx.x; factor != 1.0f && i < values; i += narrow_blocks * narrow_threads) {
        output[i] *= factor;
    }
}
#endif

template <typename C> struct blas {
    static constexpr int row_granule = 128;

    struct layout {
        int64_t    chunk_rows, bytes;
        half *     weights, *input;
        float *    peaks, *factors;
        plain_sums sums;

        layout(const tuner_call & call, void * workspace) {
            const tuner_problem & p = call.problem;

            const int64_t most   = std::max<int64_t>((int64_t(C::chunk_mb) << 20) / (p.k * sizeof(half)) / row_granule, 1);
            const int64_t groups = divide_up<int64_t>(p.rows, row_granule);
            chunk_rows           = std::min(divide_up(groups, divide_up(groups, most)) * row_granule, p.rows);

            carver parts = { static_cast<char *>(workspace) };
            weights      = parts.take<half>(chunk_rows * p.k);
            input        = parts.take<half>(p.batch_max * p.k);
            sums         = plain_sums::of(call, parts);
            peaks        = parts.take<float>(narrow_blocks);
            factors      = parts.take<float>(2);
            bytes        = parts.used;
        }
    };

    static int64_t workspace_bytes(const tuner_call * call) {
        const tuner_problem & p = call->problem;
        return p.experts == 0 && can_run_unfused(p) ? layout(*call, nullptr).bytes : TUNER_DECLINE;
    }

    static int multiply(const tuner_call & call, const layout & at, const void * matrix, float * output) {
        const tuner_problem & p     = call.problem;
        int                   error = 0;
        for (int64_t first = 0; first < p.rows && !error; first += at.chunk_rows) {
            const int64_t rows = std::min(at.chunk_rows, p.rows - first);
            error = dequantize(call, static_cast<const char *>(matrix) + first * call.row_bytes, at.weights, rows * p.k);
            call.gpu.upstream->gemm(call.gpu.context, at.weights, at.input, output + first, int(rows), at.factors);
        }
#ifdef GGML_USE_HIP
        if (!error) {
            error = tuner::launch(call.gpu, rescale_output, narrow_blocks, narrow_threads, 0, output, p.batch_max * p.rows,
                                  static_cast<const float *>(at.factors));
        }
#endif
        return error;
    }

    static int launch(const tuner_call * call) {
        const layout  at(*call, call->workspace);
        const int64_t values = call->problem.batch_max * call->problem.k;
        int error = tuner::launch(call->gpu, narrow_input, narrow_blocks, narrow_threads, 0, call->input, at.input, values, at.peaks);
        if (!error) {
            error = tuner::launch(call->gpu, rescale_input, narrow_blocks, narrow_threads, 0, call->input, at.input, values,
                                  static_cast<const float *>(at.peaks), at.factors);
        }
        if (!error && call->gate) {
            error = multiply(*call, at, call->gate, at.sums.gate);
        }
        if (!error) {
            error = multiply(*call, at, call->weights, at.sums.weights);
        }
        return error ? error : finish(*call, at.sums);
    }
};

}  // namespace tuner
