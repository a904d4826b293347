// A user's program over libllama: steps MODEL TOKENS...  decodes one batch of each size, with logits for its last token.
#include "llama.h"

#include <cstdlib>
#include <vector>

int main(int count, char ** words) {
    llama_backend_init();
    llama_model *   model   = llama_model_load_from_file(words[1], llama_model_default_params());
    llama_context * context = llama_init_from_model(model, llama_context_default_params());
    for (int at = 2; at < count; ++at) {
        std::vector<llama_token> tokens(atoi(words[at]), at);
        if (llama_decode(context, llama_batch_get_one(tokens.data(), tokens.size()))) {
            return 1;
        }
        llama_synchronize(context);
    }
    llama_free(context);
    llama_model_free(model);
}
