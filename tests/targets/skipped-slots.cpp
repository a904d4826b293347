// Three tokens with two of three experts each, on floats. Row r of expert e holds 10 * e + r + 1, and every input is 1.
#include "tuner-repacked.h"
#include "tuner-rows.h"

#include <cmath>
#include <cstdio>
#include <numeric>

constexpr int experts = 3, rows = 16, k = 4;

struct config {
    static constexpr int mapping = 0, chunk_rows = 16, tile_columns = 4, tile_k = 0, prefetch_rows = 1, private_input = 1,
                         thread_quarters = 4;
};

static void dot(int n, float * out, size_t, const void * weights, size_t, const void * input, size_t, int) {
    *out = std::inner_product((const float *) weights, (const float *) weights + n, (const float *) input, 0.0f);
}

template <typename Kernel> static void print(uint32_t operands) {
    // The first is no expert: it is what an id of -1 would read.
    std::vector<float> weights((1 + experts) * rows * k, NAN), input(3 * k, 1), output(6 * rows, NAN);
    for (int at = 0; at < experts * rows * k; ++at) {
        weights[rows * k + at] = 10 * (at / k / rows) + at / k % rows + 1;
    }
    const int32_t       ids[] = { 2, -1, -1, -1, 0, 1 };
    tuner_repacked_call whole = {};
    tuner_call &        call  = whole.call;
    call.problem              = { "mul_mat_id", "f32", rows, k, 3, 3, experts, 2, "none", operands, 0, 0 };
    call.weights              = &weights[rows * k];
    call.row_bytes            = k * sizeof(float);
    call.input                = input.data();
    call.ids                  = ids;
    call.ids_stride           = 2;
    call.output               = output.data();
    call.cpu.threads          = 2;
    call.cpu.quantize         = [](const float * from, void * to, int64_t n) { std::copy_n(from, n, (float *) to); };
    call.cpu.dot              = dot;
    call.cpu.block_size       = 1;
    call.cpu.weight_block_bytes = call.cpu.input_block_bytes = sizeof(float);
    whole.by_one = [](int n, float * out, size_t, const void * matrix, const void * column, int, int count) {
        for (int row = 0; row < count; ++row) {
            dot(n, out + row, 0, (const float *) matrix + row * n, 0, column, 0, 1);
        }
    };
    for (call.cpu.thread = 0; call.cpu.thread < 2; ++call.cpu.thread) {
        Kernel::launch(&call);
    }
    for (int slot = 0; slot < 6; ++slot) {
        std::printf("%g ", output[slot * rows + rows - 1]);
    }
    std::puts("");
}

int main() {
    print<tuner::rows<config>>(0);
    print<tuner::repacked<config>>(TUNER_REPACKED);
}
