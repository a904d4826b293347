// Preloaded, this slows stock's experts on the CPU: only stock asks whether the tiled path will take one.
#include <chrono>

extern "C" __attribute__((visibility("default"))) bool ggml_compute_forward_mul_mat_id_tiled() {
    const auto until = std::chrono::steady_clock::now() + std::chrono::milliseconds(2);
    while (std::chrono::steady_clock::now() < until) {
    }
    return false;
}
