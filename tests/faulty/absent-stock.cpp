// Preloaded, this stands for the stub of an instance that a base was built without.
#include <cstdio>
#include <cstdlib>

extern "C" __attribute__((visibility("default"))) void ggml_vec_dot_q6_K_q8_K() {
    std::fputs(std::getenv("ABSENT"), stderr);
    std::_Exit(EXIT_FAILURE);
}
