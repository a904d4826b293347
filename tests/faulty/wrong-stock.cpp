// Preloaded, this stands for a wrong edit in the user's tree: Q6_K's dot product forgets a row's last block.
#include <dlfcn.h>

#include <cstddef>

extern "C" void ggml_vec_dot_q6_K_q8_K_generic(int, float *, size_t, const void *, size_t, const void *, size_t, int);

extern "C" __attribute__((visibility("default"))) void ggml_vec_dot_q6_K_q8_K(
    int n, float * out, size_t bs, const void * x, size_t bx, const void * y, size_t by, int rows) {
    using dot = decltype(&ggml_vec_dot_q6_K_q8_K_generic);
    static const auto plain =
        reinterpret_cast<dot>(dlsym(dlopen("libggml-cpu.so", RTLD_NOW), "ggml_vec_dot_q6_K_q8_K_generic"));
    plain(n - 256, out, bs, x, bx, y, by, rows);
}
