// A user's program over libllama: a batch of three tokens, then one.
#include "llama.h"

extern "C" __attribute__((visibility("default"))) int decode(const char * path, int threads) {
    llama_backend_init();
    llama_context_params options = llama_context_default_params();
    options.n_threads = options.n_threads_batch = threads;
    llama_context * context = llama_init_from_model(llama_model_load_from_file(path, llama_model_default_params()), options);
    llama_token     tokens[] = { 1, 2, 3 };
    return llama_decode(context, llama_batch_get_one(tokens, 3)) || llama_decode(context, llama_batch_get_one(tokens, 1));
}
