// The self-test on a GPU: launched through a graph and timed by events, as a run's trials are.
#pragma once

#include "tuner-mmvq.cuh"
#include "tuner-self-test.h"

#ifdef GGML_USE_HIP
#    define SELF_TEST_ELAPSED hipEventElapsedTime
#else
#    define SELF_TEST_ELAPSED cudaEventElapsedTime
#endif

#define SELF_TEST_TRY(call)                                                             \
    if (const cudaError_t error = static_cast<cudaError_t>(call); error != cudaSuccess) { \
        return self_test::failure(#call, error);                                        \
    }

namespace self_test {

inline const char * failure(const char * call, cudaError_t error) {
    static char text[512];
    snprintf(text, sizeof(text), "%s, from %s", cudaGetErrorString(error), call);
    return text;
}

// Wrong on purpose: one thread of each block leaves out its weights.
template <typename C> struct skipping : C {
    static constexpr int slices = 1;  // with more, the kernel may use a dot product of its own

    template <typename... Args> static __device__ __forceinline__ float dot(Args... args) {
        return threadIdx.x == 0 ? 0.0f : C::dot(args...);
    }
};

template <typename C> using wrong = tuner::mmvq<skipping<C>>;

// Gives what failed, or null. The process ends after one call, so nothing is freed.
template <typename Solver> const char * run(self_test_job & job) {
    cudaDeviceProp device;
    cudaStream_t   stream;
    SELF_TEST_TRY(cudaGetDeviceProperties(&device, 0));
    SELF_TEST_TRY(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

    const size_t input_bytes = job.k * sizeof(float), output_bytes = (job.rows + 2 * job.band) * sizeof(float);
    char *       weights;
    float *      input, *output;
    SELF_TEST_TRY(cudaMalloc(&weights, job.copies * job.weight_bytes));
    SELF_TEST_TRY(cudaMalloc(&input, input_bytes));
    SELF_TEST_TRY(cudaMalloc(&output, output_bytes));
    for (int64_t copy = 0; copy < job.copies; ++copy) {
        SELF_TEST_TRY(cudaMemcpy(weights + copy * job.weight_bytes, job.weights, job.weight_bytes, cudaMemcpyHostToDevice));
    }
    SELF_TEST_TRY(cudaMemcpy(input, job.input, input_bytes, cudaMemcpyHostToDevice));
    SELF_TEST_TRY(cudaMemcpy(output, job.banded_output, output_bytes, cudaMemcpyHostToDevice));
    SELF_TEST_TRY(cudaDeviceSynchronize());

    tuner_call call = self_test_call(job);
    call.weights    = weights;
    call.input      = input;
    call.output     = output + job.band;
    call.gpu        = { stream, 0, device.multiProcessorCount, device.warpSize, device.sharedMemPerBlock, false, true, nullptr, nullptr };
    const int64_t workspace_bytes = Solver::workspace_bytes(&call);
    if (workspace_bytes == TUNER_DECLINE) {
        return "the kernel declined the problem: the search space's warp_size may not be the device's";
    }
    SELF_TEST_TRY(cudaMalloc(&call.workspace, workspace_bytes));
    SELF_TEST_TRY(Solver::launch(&call));
    SELF_TEST_TRY(cudaStreamSynchronize(stream));

    // So that the output shows what the graph wrote.
    SELF_TEST_TRY(cudaMemsetAsync(call.output, 0xff, job.rows * sizeof(float), stream));
    cudaGraph_t     graph;
    cudaGraphExec_t pass;
    SELF_TEST_TRY(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    for (int64_t copy = 0; copy < job.copies; ++copy) {
        call.weights = weights + copy * job.weight_bytes;
        SELF_TEST_TRY(Solver::launch(&call));
    }
    SELF_TEST_TRY(cudaStreamEndCapture(stream, &graph));
    SELF_TEST_TRY(cudaGraphInstantiate(&pass, graph, nullptr, nullptr, 0));

    cudaEvent_t start, stop;
    SELF_TEST_TRY(cudaEventCreateWithFlags(&start, 0));
    SELF_TEST_TRY(cudaEventCreateWithFlags(&stop, 0));
    // These raise the clocks, and keep the device busy while the timed pass is enqueued.
    for (int warm_up = 0; warm_up < 20; ++warm_up) {
        SELF_TEST_TRY(cudaGraphLaunch(pass, stream));
    }
    SELF_TEST_TRY(cudaEventRecord(start, stream));
    SELF_TEST_TRY(cudaGraphLaunch(pass, stream));
    SELF_TEST_TRY(cudaEventRecord(stop, stream));
    SELF_TEST_TRY(cudaEventSynchronize(stop));
    float milliseconds = 0;
    SELF_TEST_TRY(SELF_TEST_ELAPSED(&milliseconds, start, stop));
    job.seconds = milliseconds / 1e3 / job.copies;
    SELF_TEST_TRY(cudaMemcpy(job.banded_output, output, output_bytes, cudaMemcpyDeviceToHost));
    return nullptr;
}

}  // namespace self_test
