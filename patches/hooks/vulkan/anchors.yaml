# A hit calls upstream's own dispatch code. Meanwhile, each of the choices that it makes is answered from the record.

ggml/src/ggml-vulkan/ggml-vulkan.cpp:
  - anchor: '^#include "ggml-vulkan-common.h"'
    insert: '#include "../ggml-tuner/tuner-vulkan-choices.h"'
  - anchor: '^ +if \(!pipeline->initialized\) \{'
    place: before
    insert: '            ggml_tuner_vulkan_recipe(pipeline, spv_size, spv_data, specialization_constants, disable_robustness);'
  - anchor: '^static vk_pipeline ggml_vk_get_dequantize_mul_mat_vec\([^){]*\)\s*\{'
    insert: '    ggml_tuner_vulkan_instead(pipeline());'
  - anchor: '^static vk_pipeline ggml_vk_get_dequantize_mul_mat_vec_id\([^){]*\)\s*\{'
    insert: '    ggml_tuner_vulkan_instead(pipeline());'
  - anchor: '^static bool ggml_vk_should_use_mmvq\([^){]*\)\s*\{'
    insert: '    ggml_tuner_vulkan_instead(integer());'
  - anchor: '^static uint32_t ggml_vk_guess_split_k\([^){]*\)\s*\{'
    insert: '    ggml_tuner_vulkan_instead(split_k);'
  - anchor: '^static ggml_type ggml_vk_mul_mat_b_type\([^){]*\)\s*\{'
    insert: '    ggml_tuner_vulkan_instead(input_type);'
  - anchor: '^static const std::vector<vk_matmul_pipeline_pair> \* ggml_vk_get_mul_mat_mat_pipeline_map\([^){]*\bstream_k = false\)\s*\{'
    insert: '    ggml_tuner_vulkan_instead(tiles(stream_k));'
  - anchor: '^void ggml_vk_mul_mat\([^){]*\bnode_idx\)\s*\{'
    insert: '    if (ggml_tuner_vulkan_matmul(ctx, subctx, cgraph, node_idx)) { return; }'
  - anchor: '^void ggml_vk_mul_mat_id\([^){]*\bnode_idx\)\s*\{'
    insert: '    if (ggml_tuner_vulkan_matmul(ctx, subctx, cgraph, node_idx)) { return; }'
  - place: end
    insert: '#include "../ggml-tuner/tuner-hook-vulkan.h"'
