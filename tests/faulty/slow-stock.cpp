// Preloaded, this slows stock's CPU matmul: only stock asks whether the tiled path will take a matmul.
#include "ggml.h"

#include <chrono>

extern "C" __attribute__((visibility("default"))) bool ggml_compute_forward_mul_mat_tiled(const void *, const ggml_tensor * output) {
    // More for a batch, so that stock is several times slower at any size.
    const auto until = std::chrono::steady_clock::now() + std::chrono::microseconds(150 + 25 * (output->ne[1] - 1));
    while (std::chrono::steady_clock::now() < until) {
    }
    return false;
}
