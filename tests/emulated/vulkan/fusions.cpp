// Every run of nodes that upstream fuses into a matrix-vector shader. Prints each one's NMSE against the CPU backend.
#include "ggml-alloc.h"
#include "ggml-backend.h"

#include <cstdio>
#include <random>
#include <string>
#include <vector>

const int rows = 36, k = 256, experts = 5, used = 3;

// A step is + for a bias, * for a scale, or - for a slot that is skipped.
std::vector<float> computed(ggml_backend_t backend, bool routed, int tokens, const std::string & steps) {
    ggml_context * context = ggml_init({ 1 << 20, nullptr, true });
    const auto floats = [&](int a, int b, int c) { return ggml_new_tensor_3d(context, GGML_TYPE_F32, a, b, c); };
    ggml_tensor * weights = ggml_new_tensor_3d(context, GGML_TYPE_Q8_0, k, rows, routed ? experts : 1);
    ggml_tensor * routes  = ggml_new_tensor_2d(context, GGML_TYPE_I32, used, tokens);
    ggml_tensor * result  = routed ? ggml_mul_mat_id(context, weights, floats(k, 1, tokens), routes) : ggml_mul_mat(context, weights, floats(k, tokens, 1));
    for (const char step : steps) {
        if (step == '*') {
            result = ggml_mul(context, result, floats(1, used, tokens));
        } else if (step == '+') {
            result = routed ? ggml_add_id(context, result, floats(rows, experts, 1), routes) : ggml_add(context, result, floats(rows, tokens, 1));
        }
    }
    ggml_cgraph * graph = ggml_new_graph(context);
    ggml_build_forward_expand(graph, result);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(context, backend);

    std::mt19937 random;
    for (ggml_tensor * one = ggml_get_first_tensor(context); one; one = ggml_get_next_tensor(context, one)) {
        std::vector<float> values(ggml_nelements(one));
        for (float & value : values) {
            value = std::normal_distribution<float>(0, one == weights ? 1.0f / 16 : 1)(random);
        }
        std::vector<int32_t> words(values.size());
        if (one == routes) {
            for (size_t at = 0; at < words.size(); ++at) {
                words[at] = at == 1 && steps[0] == '-' ? -1 : (2 * at + 1) % experts;
            }
        } else {
            ggml_quantize_chunk(one->type, values.data(), words.data(), 0, ggml_nrows(one), one->ne[0], nullptr);
        }
        ggml_backend_tensor_set(one, words.data(), 0, ggml_nbytes(one));
    }
    ggml_backend_graph_compute(backend, graph);
    std::vector<float> found(ggml_nelements(result));
    ggml_backend_tensor_get(result, found.data(), 0, ggml_nbytes(result));
    ggml_backend_buffer_free(buffer);
    ggml_free(context);
    return found;
}

int main() {
    ggml_backend_t vulkan = ggml_backend_init_by_name("Vulkan0", nullptr), cpu = ggml_backend_init_by_name("CPU", nullptr);
    for (const std::string run : { "d+", "d++", "r+", "r*", "r+*", "r-", "r-*" }) {
        for (const int tokens : { 1, 3 }) {
            const auto own = computed(vulkan, run[0] == 'r', tokens, run.substr(1)), right = computed(cpu, run[0] == 'r', tokens, run.substr(1));
            double error = 0, size = 0;
            for (size_t at = 0; at < own.size(); ++at) {
                error += (own[at] - right[at]) * (own[at] - right[at]);
                size += right[at] * right[at];
            }
            printf("%s%d %g\n", run.c_str(), tokens, error / size);
        }
    }
    ggml_backend_free(vulkan);
    ggml_backend_free(cpu);
}
