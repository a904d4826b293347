// A user's program: logits MODEL gpu|cpu TOKENS. After a prompt of that many tokens it generates, and writes the logits
// of every token to the standard output.
#include "llama.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <vector>

int main(int, char ** arguments) {
    llama_backend_init();
    ggml_backend_dev_t none[] = { nullptr };
    llama_model_params load   = llama_model_default_params();
    load.devices              = strcmp(arguments[2], "cpu") == 0 ? none : nullptr;
    llama_model * const  model   = llama_model_load_from_file(arguments[1], load);
    llama_context_params options = llama_context_default_params();
    options.n_threads = options.n_threads_batch = 1;
    llama_context * const context = llama_init_from_model(model, options);

    llama_token next = 1;
    for (const int count : { atoi(arguments[3]), 1, 1, 1, 1, 1 }) {
        std::vector<llama_token> tokens(count);
        std::iota(tokens.begin(), tokens.end(), next);
        next += count;
        std::vector<int8_t> wanted(count, 1);
        llama_batch         batch = llama_batch_get_one(tokens.data(), count);
        batch.logits              = wanted.data();
        if (llama_decode(context, batch) != 0) {
            return 1;
        }
        fwrite(llama_get_logits(context), sizeof(float), count * llama_vocab_n_tokens(llama_model_get_vocab(model)), stdout);
    }
    llama_free(context);
    llama_model_free(model);
}
