// Creates a matmul's pipelines from upstream's shaders and a kernel's constants.
#pragma once

#include "tuner-vulkan-recipes.h"
#include "tuner-vulkan.h"

namespace tuner {

// All that a pipeline depends on beside its plan.
struct occasion {
    const vk_device_struct * device;
    ggml_type                weights;
    bool                     experts;
    bool                     aligned;  // the tiled shaders may load whole vectors
    bool                     may_quantize;

    auto tied() const { return std::tie(device, weights, experts, aligned, may_quantize); }
};

struct variant {
    vk_pipeline pipeline;  // null if it cannot be had
    ggml_type   input_type = GGML_TYPE_F32;
};

static bool is_vector(const tuner_pipeline & plan) {
    return plan.shader == TUNER_SHADER_VECTOR || plan.shader == TUNER_SHADER_INTEGER_VECTOR;
}

class pipeline_maker {
public:
    pipeline_maker(ggml_backend_vk_context * ctx, const occasion & now, const tuner_pipeline & plan) :
        ctx(ctx), device(ctx->device), now(now), plan(plan) {}

    bool can_make(const ggml_tensor * input) {
        const bool found = is_vector(plan) ? from_vector() : plan.shader == TUNER_SHADER_INTEGER_TILES ? from_integer_tiles() : from_tiles(input);
        if (!found) {
            return false;
        }
        for (size_t at = 0; at < TUNER_CONSTANTS; ++at) {
            if (plan.constants[at] != TUNER_AS_STOCK) {
                made_as.constants.resize(std::max(made_as.constants.size(), at + 1));
                made_as.constants[at] = plan.constants[at];
            }
        }
        if (plan.own) {
            made_as.spirv = plan.own;
            made_as.bytes = plan.own_words * sizeof(uint32_t);
            name          = is_vector(plan) ? "mul_mat_vec_own" : "matmul_own";
        }
        return within_limits(device, made_as, plan.subgroup_size, plan.shader == TUNER_SHADER_COOPMAT2);
    }

    variant make() { return { created(), input_type }; }

private:
    bool take_recipe(const vk_pipeline & stock) {
        if (!stock) {
            return false;
        }
        made_as = recipe_of(device, stock);
        name    = stock->name;
        return made_as.spirv;
    }

    bool from_vector() {
        const bool integer = plan.shader == TUNER_SHADER_INTEGER_VECTOR;
        if (integer && !(device->integer_dot_signed && now.may_quantize)) {
            return false;
        }
        input_type = integer ? GGML_TYPE_Q8_1 : GGML_TYPE_F32;
        // Our own shaders take only the layout from a recipe, and every type has one for floats.
        const bool theirs = integer && !plan.own;
        const auto stock  = [&](int size) {
            if (now.experts) {
                return (theirs ? device->pipeline_dequant_mul_mat_vec_id_q8_1_f32 : device->pipeline_dequant_mul_mat_vec_id_f32)[size][now.weights];
            }
            return (theirs ? device->pipeline_dequant_mul_mat_vec_q8_1_f32 : device->pipeline_dequant_mul_mat_vec_f32_f32)[size][now.weights][0];
        };
        // Many types give 16 threads to a block of weights, and with fewer their loop would never end.
        const uint32_t threads = plan.constants[0];
        if (!take_recipe(stock(DMMV_WG_SIZE_SUBGROUP)) || threads < std::min(made_as.constants[0], 16u)) {
            return false;
        }
        // That shader may add up only one subgroup.
        return threads == plan.subgroup_size || take_recipe(stock(DMMV_WG_SIZE_LARGE));
    }

    // The input is as narrow as stock's matmul has it on this device, and no narrower. The sums are always float32.
    bool from_tiles(const ggml_tensor * input) {
        const bool integers = now.may_quantize && (device->integer_dot_product || (!now.experts && device->coopmat_int_support));
        input_type          = ggml_vk_mul_mat_b_type(ctx, now.weights, input, now.weights == GGML_TYPE_BF16 ? GGML_TYPE_BF16 : GGML_TYPE_F16,
                                                     GGML_PREC_F32, now.experts, integers, plan.narrow_input);
        if (plan.own) {
            made_as.unchecked_bounds = true;
            return std::exchange(input_type, GGML_TYPE_F16) != GGML_TYPE_Q8_1 && device->coopmat_support;
        }
        const auto * stock = ggml_vk_get_mul_mat_mat_pipeline_map(ctx, now.weights, input_type, GGML_PREC_F32, now.experts);
        if (!stock || !take_recipe(now.aligned && stock->front().aligned ? stock->front().aligned : stock->front().unaligned)) {
            return false;
        }
        if (needs_of(made_as).cooperative_matrices) {
            return plan.shader == (device->coopmat2 ? TUNER_SHADER_COOPMAT2 : TUNER_SHADER_COOPMAT);
        }
        return plan.shader == TUNER_SHADER_TILES && input_type != GGML_TYPE_Q8_1;
    }

    // Upstream has no recipe for these on a device with cooperative matrices, but it has the shaders.
    bool from_integer_tiles() {
#ifdef GGML_VULKAN_INTEGER_DOT_GLSLC_SUPPORT
#    define TUNER_INTEGER_SHADER(TYPE, type)                                                          \
        case GGML_TYPE_##TYPE:                                                                        \
            name          = now.experts ? "matmul_id_" #type "_q8_1" : "matmul_" #type "_q8_1";       \
            made_as.bytes = now.experts ? matmul_id_##type##_q8_1_len : matmul_##type##_q8_1_len;     \
            made_as.spirv = now.experts ? &matmul_id_##type##_q8_1_data[0] : &matmul_##type##_q8_1_data[0]; \
            break;
        switch (now.weights) {
            TUNER_INTEGER_SHADER(Q4_0, q4_0)
            TUNER_INTEGER_SHADER(Q4_1, q4_1)
            TUNER_INTEGER_SHADER(Q5_0, q5_0)
            TUNER_INTEGER_SHADER(Q5_1, q5_1)
            TUNER_INTEGER_SHADER(Q8_0, q8_0)
            TUNER_INTEGER_SHADER(Q2_K, q2_k)
            TUNER_INTEGER_SHADER(Q3_K, q3_k)
            TUNER_INTEGER_SHADER(Q4_K, q4_k)
            TUNER_INTEGER_SHADER(Q5_K, q5_k)
            TUNER_INTEGER_SHADER(Q6_K, q6_k)
            TUNER_INTEGER_SHADER(IQ3_S, iq3_s)
            TUNER_INTEGER_SHADER(IQ4_XS, iq4_xs)
            TUNER_INTEGER_SHADER(MXFP4, mxfp4)
            default:
                break;
        }
#    undef TUNER_INTEGER_SHADER
#endif
        input_type        = GGML_TYPE_Q8_1;
        made_as.constants = std::vector<uint32_t>(11);
        made_as.constants.push_back(ggml_vk_mmq_use_sudot(device));
        return made_as.spirv && now.may_quantize && device->integer_dot_product && device->fp16;
    }

    vk_pipeline created() {
        vk_pipeline made = std::make_shared<vk_pipeline_struct>();
        made->name       = "tuned_" + name;
        if (made_as.of) {
            made->parameter_count    = made_as.of->parameter_count;
            made->push_constant_size = made_as.of->push_constant_size;
        } else {
            made->parameter_count    = now.experts ? 5 : 4;
            made->push_constant_size = uint32_t(now.experts ? sizeof(vk_mat_mat_id_push_constants) : sizeof(vk_mat_mat_push_constants));
        }
        made->wg_denoms   = { plan.constants[1], is_vector(plan) ? 1 : plan.constants[2], 1 };
        made->align       = 1;
        made->initialized = true;
        try {
            ggml_vk_create_pipeline_func(device, made, made_as.bytes, made_as.spirv, "main", made->parameter_count, made->wg_denoms,
                                         made_as.constants, made_as.unchecked_bounds, plan.subgroup_size != 0, plan.subgroup_size);
        } catch (const vk::SystemError &) {
            ggml_vk_destroy_pipeline(device->device, made);
            return nullptr;
        }
        return made;
    }

    ggml_backend_vk_context * ctx;
    vk_device &               device;
    const occasion            now;
    const tuner_pipeline      plan;
    recipe                    made_as;
    std::string               name;
    ggml_type                 input_type = GGML_TYPE_F32;
};

// A pipeline is made on its first use, as upstream's are.
static const variant & variant_for(ggml_backend_vk_context * ctx, const occasion & now, const tuner_pipeline & plan, const ggml_tensor * input) {
    struct key {
        occasion       now;
        tuner_pipeline plan;

        bool operator<(const key & other) const {
            const int order = memcmp(&plan, &other.plan, sizeof(plan));
            return order ? order < 0 : now.tied() < other.now.tied();
        }
    };
    // Never freed: the device destroys the pipelines as the process ends, and holds them only weakly.
    static auto &               made = *new std::map<key, variant>;
    static std::mutex           mutex;
    std::lock_guard<std::mutex> lock(mutex);
    const auto [found, is_new] = made.try_emplace({ now, plan });
    if (is_new) {
        if (pipeline_maker maker(ctx, now, plan); maker.can_make(input)) {
            compile([maker, &own = found->second]() mutable { own = maker.make(); });
        }
    }
    return found->second;
}

}  // namespace tuner
