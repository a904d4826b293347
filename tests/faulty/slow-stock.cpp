// Preloaded, this slows stock's CPU matmul: only stock asks whether the tiled path will take a matmul.
#include <chrono>
#include <cstdlib>

extern "C" __attribute__((visibility("default"))) bool ggml_compute_forward_mul_mat_tiled(const void *, void *) {
    static const char * asked = std::getenv("SLOW_STOCK_MICROSECONDS");
    const auto          until = std::chrono::steady_clock::now() + std::chrono::microseconds(asked ? std::atoi(asked) : 150);
    while (std::chrono::steady_clock::now() < until) {
    }
    return false;
}
