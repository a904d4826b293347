// The user's model under libllama, placed as they serve it.
#pragma once

#include "device.h"
#include "llama-cpp.h"
#include "routes.h"

#include <utility>

struct placement {
    int                                              gpu_layers;
    std::vector<std::pair<std::string, std::string>> overrides;  // tensor pattern, buffer type
    uint32_t                                         context, batch, ubatch, slots;
    int                                              flash_attention;
    std::string                                      cache_k, cache_v;
    bool                                             offload_cache, repack, shared_cache, full_windows;
    std::vector<std::string>                         devices;  // empty: the one under test
    std::vector<float>                               shares;
};

class model {
public:
    model(const device & owner, const std::string & path, placement where) : where(std::move(where)) {
        std::vector<ggml_backend_dev_t> devices;
        for (const std::string & name : this->where.devices) {
            devices.push_back(device_named(name));
        }
        if (devices.empty() && !owner.is_host()) {
            devices.push_back(owner.handle);
        }
        devices.push_back(nullptr);
        this->where.shares.resize(llama_max_devices());
        for (const auto & [pattern, buffer] : this->where.overrides) {
            overrides.push_back({ pattern.c_str(), buffer_type_named(buffer) });
        }
        overrides.push_back({});

        llama_model_params load    = llama_model_default_params();
        load.devices               = devices.data();
        load.tensor_split          = this->where.shares.data();
        load.n_gpu_layers          = this->where.gpu_layers;
        load.tensor_buft_overrides = overrides.data();
        load.use_extra_bufts       = this->where.repack;
        weights.reset(llama_model_load_from_file(path.c_str(), load));
        if (!weights) {
            throw std::invalid_argument("llama.cpp cannot load the model");
        }

        run.n_ctx     = this->where.context;
        run.n_batch   = this->where.batch;
        run.n_ubatch  = this->where.ubatch;
        run.n_seq_max = this->where.slots;
        // Each sequence has its own part of the cache, unless that is too small for a piece of a prompt.
        run.kv_unified = this->where.shared_cache || (run.n_seq_max > 1 && run.n_ctx > 0 && run.n_ctx / run.n_seq_max < run.n_ubatch);
        run.n_threads = run.n_threads_batch = owner.threads;
        run.flash_attn_type                 = llama_flash_attn_type(this->where.flash_attention);
        run.type_k                          = type_named(this->where.cache_k);
        run.type_v                          = type_named(this->where.cache_v);
        run.offload_kqv                     = this->where.offload_cache;
        run.swa_full                        = this->where.full_windows;
        run.cb_eval_user_data               = &routing;
        new_context(run);
    }

    // A context that stops at the routers is slower, so it lives only while they are watched.
    void watch_routers(bool watch) {
        if (watch != (run.cb_eval != nullptr)) {
            run.cb_eval = watch ? routes::at_node : nullptr;
            new_context(run);
        }
    }

    // Empty for a model without a tokenizer.
    std::vector<llama_token> tokenize(const std::string & text) const {
        const llama_vocab * vocab = llama_model_get_vocab(weights.get());
        if (llama_vocab_type(vocab) == LLAMA_VOCAB_TYPE_NONE) {
            return {};
        }
        const auto into = [&](llama_token * tokens, size_t room) {
            return llama_tokenize(vocab, text.data(), int32_t(text.size()), tokens, int32_t(room), true, false);
        };
        std::vector<llama_token> tokens(-into(nullptr, 0));
        into(tokens.data(), tokens.size());
        return tokens;
    }

    int vocabulary() const { return llama_vocab_n_tokens(llama_model_get_vocab(weights.get())); }

    // The tokens that each of so many sequences can hold.
    int room(int sequences) const { return llama_n_ctx(context.get()) / (run.kv_unified ? sequences : where.slots); }

    // The cells of each layer's cache, by the name of its keys, in a model with a sliding window. It leaves a new context.
    std::map<std::string, int> caches() {
        cells.clear();
        if (llama_model_n_swa(weights.get()) == 0) {
            return cells;
        }
        llama_context_params watched = run;
        watched.cb_eval_user_data    = &cells;
        watched.cb_eval              = [](ggml_tensor * node, bool, void * into) {
            const ggml_tensor * keys = node->op == GGML_OP_FLASH_ATTN_EXT ? node->src[1]->view_src : nullptr;
            if (keys && std::strstr(keys->name, "cache_k") == keys->name) {
                static_cast<decltype(cells) *>(into)->emplace(keys->name, int(keys->ne[1]));
            }
            return false;
        };
        new_context(watched);
        decode({ 0 }, { 0 }, { 1 });
        new_context(run);
        return cells;
    }

    // Copies what removing tokens would not bring back: each sequence's recurrent state, or its sliding window.
    void mark([[maybe_unused]] int sequences) {
#ifdef LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY
        for (llama_seq_id id = 0; stateful() && id < sequences; ++id) {
            auto & state = marked.emplace_back(llama_state_seq_get_size_ext(context.get(), id, LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY));
            llama_state_seq_get_data_ext(context.get(), state.data(), state.size(), id, LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY);
        }
#endif
    }

    // To where each sequence had this many tokens, and was marked. False, with nothing changed, in a llama.cpp too old for it.
    bool rewind(int tokens) {
        if (stateful() && marked.empty()) {
            return false;
        }
#ifdef LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY
        for (size_t id = 0; id < marked.size(); ++id) {
            if (!llama_state_seq_set_data_ext(context.get(), marked[id].data(), marked[id].size(), llama_seq_id(id), LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY)) {
                throw std::runtime_error("llama.cpp cannot restore a sequence's state");
            }
        }
#endif
        for (llama_seq_id id = 0; id < where.slots; ++id) {
            if (!llama_memory_seq_rm(llama_get_memory(context.get()), id, tokens, -1)) {
                throw std::runtime_error("llama.cpp cannot take tokens out of its cache");
            }
        }
        return true;
    }

    void forget() {
        marked.clear();
        llama_memory_clear(llama_get_memory(context.get()), false);
    }

    // Appends each token to its sequence, in one batch with logits where `wanted`, and gives the seconds that took.
    double decode(std::vector<llama_token> tokens, std::vector<llama_seq_id> sequences, std::vector<int8_t> wanted) {
        std::vector<int32_t>        ones(tokens.size(), 1);
        std::vector<llama_seq_id *> lists;
        for (llama_seq_id & sequence : sequences) {
            lists.push_back(&sequence);
        }
        llama_batch batch = llama_batch_get_one(tokens.data(), int32_t(tokens.size()));
        batch.n_seq_id    = ones.data();
        batch.seq_id      = lists.data();
        batch.logits      = wanted.data();
        routing.next_batch();
        return seconds_for([&] {
            if (llama_decode(context.get(), batch) != 0) {
                throw std::invalid_argument("llama.cpp cannot decode tokens with this model");
            }
            llama_synchronize(context.get());
        });
    }

    const float * logits(int token) const {
        const float * row = llama_get_logits_ith(context.get(), token);
        if (!row) {
            throw std::invalid_argument("the model gives no logits");
        }
        return row;
    }

    routes routing;

private:
    bool stateful() const {
        return llama_model_is_recurrent(weights.get()) || llama_model_is_hybrid(weights.get()) || llama_model_n_swa(weights.get()) > 0;
    }

    void new_context(const llama_context_params & settings) {
        marked.clear();
        // There may be room for only one.
        context.reset();
        context.reset(llama_init_from_model(weights.get(), settings));
        if (!context) {
            throw std::invalid_argument("llama.cpp cannot make a context with these flags");
        }
    }

    static ggml_backend_buffer_type_t buffer_type_named(const std::string & name) {
        for (size_t i = 0; i < ggml_backend_dev_count(); ++i) {
            const ggml_backend_buffer_type_t kind = ggml_backend_dev_buffer_type(ggml_backend_dev_get(i));
            if (name == ggml_backend_buft_name(kind)) {
                return kind;
            }
        }
        throw std::invalid_argument("-ot names the buffer type " + name + ", which this device does not have");
    }

    placement                                     where;
    std::vector<llama_model_tensor_buft_override> overrides;
    llama_model_ptr                               weights;
    std::map<std::string, int>                    cells;  // outlives a context that fails while it fills this
    llama_context_params                          run = llama_context_default_params();
    llama_context_ptr                             context;
    std::vector<std::vector<uint8_t>>             marked;
};
