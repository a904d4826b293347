// What the lines in upstream's Vulkan backend call. Included at the top of ggml-vulkan.cpp.
#pragma once

#ifdef TUNER_STOCK_ONLY
#    define ggml_tuner_vulkan_recipe(...)
#    define ggml_tuner_vulkan_instead(kind, answer)
#    define ggml_tuner_vulkan_overrule(guess)
#    define ggml_tuner_vulkan_attention(...) false
#    define ggml_tuner_vulkan_matmul(...) false
#else

namespace tuner {

// How upstream would create one of its pipelines.
struct recipe {
    const vk_pipeline_struct * of    = nullptr;
    size_t                     bytes = 0;
    const void *               spirv = nullptr;
    std::vector<uint32_t>      constants;
    bool                       unchecked_bounds = false;
};

// A record's answers to what upstream's dispatch code would guess.
struct choices {
    std::vector<vk_matmul_pipeline_pair> only;
    ggml_type                            input_type;
    uint32_t                             split_k;

    vk_pipeline pipeline() const { return only[0].unaligned; }

    bool integer() const { return input_type == GGML_TYPE_Q8_1; }

    const std::vector<vk_matmul_pipeline_pair> * tiles(bool stream_k) const { return stream_k ? nullptr : &only; }
};

struct attention_choices {
    vk_fa_tuning_params tiles;
    uint32_t            split_k;
    bool                xe_fa_opt;  // Intel's own shaders, which take no tiles
};

static thread_local recipe *                                    wanted_recipe = nullptr;
template <typename Choices> static thread_local const Choices * chosen        = nullptr;

template <typename Choices> struct answering {
    explicit answering(const Choices & answers) { chosen<Choices> = &answers; }

    ~answering() { chosen<Choices> = nullptr; }
};

}  // namespace tuner

#    define ggml_tuner_vulkan_recipe(pipeline, ...)                           \
        if (tuner::wanted_recipe && tuner::wanted_recipe->of == pipeline.get()) \
        *tuner::wanted_recipe = { pipeline.get(), __VA_ARGS__ }

#    define ggml_tuner_vulkan_instead(kind, answer) \
        if (tuner::chosen<tuner::kind>)             \
        return tuner::chosen<tuner::kind>->answer

#    define ggml_tuner_vulkan_overrule(guess)        \
        if (tuner::chosen<tuner::attention_choices>) \
        guess = tuner::chosen<tuner::attention_choices>->guess

// True if a tuned pipeline has been recorded for the node, and for those that are fused with it.
static bool ggml_tuner_vulkan_matmul(ggml_backend_vk_context * ctx, vk_context & subctx, const ggml_cgraph * graph, int node);
static bool ggml_tuner_vulkan_attention(ggml_backend_vk_context * ctx, vk_context & subctx, ggml_tensor * output);

#endif
