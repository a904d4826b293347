// Runs attention through upstream's dispatch code, with tiles and a split of ours.
#pragma once

#include "tuner-attention-describe.h"
#include "tuner-vulkan-recipes.h"
#include "tuner-vulkan.h"

namespace tuner {

class attention_dispatch {
public:
    attention_dispatch(ggml_backend_vk_context * ctx, vk_context & subctx, ggml_tensor * output, const tuner_attention_call & call) :
        ctx(ctx), device(ctx->device), subctx(subctx), output(output), keys(output->src[1]), values(output->src[2]), call(call) {}

    int64_t prepare(const tuner_attention_plan & plan) const {
        const auto &   limits = device->properties.limits;
        const uint64_t split  = splits(plan);
        const uint64_t bytes  = split > 1 ? split * ggml_nrows(output) * (call.head_size + 2) * sizeof(float) : 0;
        // For a large batch, upstream may first turn a quantized cache into float16.
        const bool may_convert = call.tokens >= 64 && ggml_is_quantized(keys->type) && ggml_is_quantized(values->type);
        const bool runs        = has_shader(plan) && bytes <= limits.maxStorageBufferRange &&
                          split * call.tokens <= limits.maxComputeWorkGroupCount[0] && fits(plan, keys->type, values->type) &&
                          (!may_convert || fits(plan, GGML_TYPE_F16, GGML_TYPE_F16));
        if (runs && ggml_tuner_rehearsal()) {
            rehearse(plan, may_convert);
        }
        return runs ? int64_t(bytes) : TUNER_DECLINE;
    }

    void run(const tuner_attention_plan & plan) const {
        const attention_choices            answers{ tiles(plan), splits(plan), false };
        const answering<attention_choices> meanwhile(answers);
        ggml_vk_flash_attn(ctx, subctx, output->src[0], keys, values, output->src[TUNER_SOURCE_MASK], output->src[TUNER_SOURCE_SINKS], output);
    }

private:
    bool sums_in_float32() const { return !device->fp16 || !ggml_vk_prec_allows_f16acc(ggml_prec_get_acc(output)); }

    // Where upstream keeps a shader from a device or a driver, so do we.
    bool has_shader(const tuner_attention_plan & plan) const {
        if (plan.shader == TUNER_ATTENTION_SCALAR) {
            return device->subgroup_shuffle && device->subgroup_vote;
        }
        if (plan.shader == TUNER_ATTENTION_COOPMAT2) {
            return device->coopmat2;
        }
        const bool shape = sums_in_float32() ? device->coopmat_support_16x16x16_f32acc : device->coopmat_support_16x16x16_f16acc;
        if (!device->coopmat1_fa_support || !shape || device->architecture == vk_device_architecture::NVIDIA_TURING) {
            return false;
        }
        // AMD's own driver crashes on both of these, and NVIDIA's hangs on queries in registers.
        const bool open_amd = device->vendor_id == VK_VENDOR_ID_AMD && device->driver_id != vk::DriverId::eAmdProprietary;
        if (plan.shader == TUNER_ATTENTION_FLIPPED) {
            return (open_amd || (device->vendor_id == VK_VENDOR_ID_NVIDIA && plan.staging)) && may_flip(plan);
        }
        return open_amd || !plan.hold_queries;
    }

    // That shader reads float16 in pieces of 16 bytes, and takes one head at a time.
    bool may_flip(const tuner_attention_plan & plan) const {
        const auto aligned = [](const ggml_tensor * t) { return (uintptr_t(t->data) | t->nb[1] | t->nb[2] | t->nb[3]) % 16 == 0; };
        return keys->type == GGML_TYPE_F16 && values->type == GGML_TYPE_F16 && aligned(keys) && aligned(values) &&
               call.queries.row % 32 == 0 && !grouped(plan);
    }

    // Whether upstream makes the heads that share their keys the rows of one tile.
    bool grouped(const tuner_attention_plan & plan) const {
        const uint32_t group = call.heads / call.kv_heads;
        return call.tokens <= 8 && 1 < group && group <= std::min(plan.tile_rows, 32u);
    }

    uint32_t splits(const tuner_attention_plan & plan) const {
        const uint64_t each  = grouped(plan) ? call.tokens * call.kv_heads : CEIL_DIV(call.tokens, plan.tile_rows) * call.heads;
        const uint64_t units = device->shader_core_count ? device->shader_core_count : 16;
        return uint32_t(std::clamp<uint64_t>(units * plan.blocks_per_cu / (each * call.sequences), 1, call.depth / plan.tile_cells));
    }

    static vk_fa_tuning_params tiles(const tuner_attention_plan & plan) {
        vk_fa_tuning_params own   = {};
        own.path                  = plan.shader == TUNER_ATTENTION_SCALAR ? FA_SCALAR : plan.shader == TUNER_ATTENTION_COOPMAT2 ? FA_COOPMAT2 : FA_COOPMAT1;
        own.workgroup_size        = plan.threads;
        own.subgroup_size         = plan.subgroup_size;
        own.block_rows            = plan.tile_rows;
        own.block_cols            = plan.tile_cells;
        own.d_split               = plan.head_lanes;
        own.row_split             = plan.row_groups;
        own.flip                  = plan.shader == TUNER_ATTENTION_FLIPPED;
        own.flip_direct           = own.flip && !plan.staging;
        own.shmem_staging         = !own.flip && plan.staging;
        own.q_in_regs             = plan.hold_queries;
        own.limit_occupancy_shmem = plan.padding_kb * 1024 / 16;
        return own;
    }

    vk_fa_pipeline_state state_of(const tuner_attention_plan & plan, ggml_type key_type, ggml_type value_type, bool mask_first) const {
        const uint32_t size = call.head_size;
        return get_fa_pipeline_state(device, tiles(plan), size, size, true, sums_in_float32(), true, mask_first, false, false, key_type, value_type);
    }

    // The pipeline that upstream is likely to ask for. For many tokens and cells, it reads the mask first.
    void rehearse(const tuner_attention_plan & plan, bool converts) const {
        const bool mask_first = call.tokens >= 32 && call.tokens * call.depth > 32768 && call.depth >= 16 * plan.tile_cells;
        const auto state      = state_of(plan, converts ? GGML_TYPE_F16 : keys->type, converts ? GGML_TYPE_F16 : values->type, mask_first);
        compile([on = device, wanted = placeholder(state)]() mutable { ggml_vk_load_shaders(on, wanted); });
    }

    // Upstream has a recipe for each state in its map. What it settles later, such as the mask's use, changes no size.
    bool fits(const tuner_attention_plan & plan, ggml_type key_type, ggml_type value_type) const {
        const auto state = state_of(plan, key_type, value_type, false);
        static std::map<vk_fa_pipeline_state, bool> known[GGML_VK_MAX_DEVICES];
        static std::mutex                           mutex;
        std::lock_guard<std::mutex>                 lock(mutex);
        const auto [verdict, is_new] = known[device->idx].try_emplace(state, false);
        if (is_new) {
            const recipe made_as = recipe_of(device, placeholder(state));
            verdict->second = made_as.spirv && within_limits(device, made_as, plan.subgroup_size, plan.shader == TUNER_ATTENTION_COOPMAT2);
        }
        return verdict->second;
    }

    // Nothing is compiled until upstream asks for it.
    vk_pipeline placeholder(const vk_fa_pipeline_state & state) const {
        std::lock_guard<std::mutex> lock(device->compile_mutex);
        return device->pipeline_flash_attn_f32_f16.try_emplace(state, std::make_shared<vk_pipeline_struct>()).first->second;
    }

    ggml_backend_vk_context *    ctx;
    vk_device &                  device;
    vk_context &                 subctx;
    ggml_tensor *                output;
    const ggml_tensor *          keys;
    const ggml_tensor *          values;
    const tuner_attention_call & call;
};

}  // namespace tuner
