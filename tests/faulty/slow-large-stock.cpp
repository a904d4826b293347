// As slow-stock.cpp, for a real model. Its matmuls would dwarf a fixed delay, so this one grows with the products.
#include "ggml.h"

#include <chrono>

extern "C" __attribute__((visibility("default"))) bool ggml_compute_forward_mul_mat_tiled(const void *, const ggml_tensor * output) {
    const int64_t products = output->src[0]->ne[0] * output->ne[0] * output->ne[1];
    const auto    until    = std::chrono::steady_clock::now() + std::chrono::nanoseconds(products / 4);
    while (std::chrono::steady_clock::now() < until) {
    }
    return false;
}
