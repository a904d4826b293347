// The self-test on the CPU: one thread, with a plain dot product in place of ggml's.
#pragma once

#include "tuner-rows.h"
#include "tuner-self-test.h"

#include <algorithm>
#include <chrono>
#include <cmath>

namespace self_test {

constexpr int block_size = 32;

struct block {
    uint16_t step;  // a positive float16
    int8_t   quants[block_size];
};

// The input is converted to doubles: the kernel declines to copy one that stays as it is.
template <int skipped> void dot(int n, float * out, size_t, const void * weights, size_t, const void * input, size_t, int) {
    *out = 0;
    for (int b = skipped; b < n / block_size; ++b) {
        const block & w   = static_cast<const block *>(weights)[b];
        float         sum = 0;
        for (int i = 0; i < block_size; ++i) {
            sum += w.quants[i] * static_cast<const double *>(input)[b * block_size + i];
        }
        const int exponent = w.step >> 10, fraction = w.step & 1023;
        *out += sum * (exponent ? std::ldexp(float(fraction + 1024), exponent - 25) : std::ldexp(float(fraction), -24));
    }
}

// Wrong on purpose: it leaves out the first block of each row.
template <typename C> struct wrong : tuner::rows<C> {
    static int launch(const tuner_call * right) {
        tuner_call call = *right;
        call.cpu.dot    = dot<1>;
        return tuner::rows<C>::launch(&call);
    }
};

// Gives what failed, or null.
template <typename Solver> const char * run(self_test_job & job) {
    int        counter = 0;
    tuner_call call    = self_test_call(job);
    call.input         = job.input;
    call.output        = job.banded_output + job.band;
    call.cpu           = {
        0, 1, &counter, [](void *) {},
        [](void * pool, int value) { *static_cast<int *>(pool) = value; },
        [](void * pool, int value) { return (*static_cast<int *>(pool) += value) - value; },
        [](const float * from, void * to, int64_t n) { std::copy_n(from, n, static_cast<double *>(to)); },
        dot<0>, block_size, sizeof(block), block_size * sizeof(double),
    };
    const int64_t workspace_bytes = Solver::workspace_bytes(&call);
    if (workspace_bytes == TUNER_DECLINE) {
        return "the kernel declined the problem";
    }
    std::vector<char> workspace(workspace_bytes), weights;
    call.workspace = workspace.data();
    weights.reserve(job.copies * job.weight_bytes);
    for (int64_t copy = 0; copy < job.copies; ++copy) {
        weights.insert(weights.end(), job.weights, job.weights + job.weight_bytes);
    }

    const auto start = std::chrono::steady_clock::now();
    for (int64_t copy = 0; copy < job.copies; ++copy) {
        call.weights = weights.data() + copy * job.weight_bytes;
        Solver::launch(&call);
    }
    job.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / job.copies;
    return nullptr;
}

}  // namespace self_test
