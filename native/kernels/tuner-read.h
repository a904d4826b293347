// Reads the weights and computes nothing. Its rate is the limit for any kernel that must read them.
#pragma once

#if defined(__CUDACC__) || defined(__HIP__)

#    include "tuner-gpu.cuh"

namespace tuner {

constexpr int read_threads = 256, read_loads = 4;

static __global__ void __launch_bounds__(read_threads) read_weights(const int4 * weights, int64_t count, float * output) {
    wait_for_previous_kernel();
    int bits = 0;
#    pragma unroll
    for (int load = 0; load < read_loads; ++load) {
        const int64_t at    = (int64_t(blockIdx.x) * read_loads + load) * read_threads + threadIdx.x;
        const int4    value = weights[at < count ? at : count - 1];
        bits ^= value.x ^ value.y ^ value.z ^ value.w;
    }
    // Almost never true, and the compiler cannot know.
    if (bits == 0) {
        *output = 0.0f;
    }
}

inline int read_all(const tuner_call & call, int64_t bytes) {
    const int64_t count = bytes / sizeof(int4);
    return launch(call.gpu, read_weights, unsigned(divide_up<int64_t>(count, read_threads * read_loads)), read_threads, 0,
                  static_cast<const int4 *>(call.weights), count, call.output);
}

}  // namespace tuner

#else

#    include "tuner-cpu-work.h"

namespace tuner {

// One byte of each cache line brings the whole line, and several streams keep more lines in flight than one does.
inline int read_all(const tuner_call & call, int64_t bytes) {
    constexpr int line = 64, streams = 4, ahead = 1024;
    const int64_t span = bytes / call.cpu.threads / streams;
    const char *  own  = static_cast<const char *>(call.weights) + call.cpu.thread * streams * span;
    int           bits = 0;
    for (int64_t at = 0; at < span; at += line) {
        for (int stream = 0; stream < streams; ++stream) {
            cpu_work::prefetch(own + stream * span + std::min(at + ahead, span - 1), 1);
            bits ^= own[stream * span + at];
        }
    }
    call.output[call.cpu.thread] = float(bits);
    return 0;
}

}  // namespace tuner

#endif

namespace tuner {

template <typename> struct read {
    static int64_t workspace_bytes(const tuner_call *) { return 0; }

    static int launch(const tuner_call * call) { return read_all(*call, call->problem.rows * call->row_bytes); }
};

}  // namespace tuner
