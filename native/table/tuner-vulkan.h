// What the Vulkan hook offers a kernel. There, a kernel is a shader with its specialization constants.
#pragma once

#include "tuner-matmul.h"

enum tuner_shader {
    TUNER_SHADER_VECTOR,          // mul_mat_vec.comp, and those for single types
    TUNER_SHADER_INTEGER_VECTOR,  // mul_mat_vecq.comp
    TUNER_SHADER_TILES,           // mul_mm.comp, with scalar arithmetic
    TUNER_SHADER_INTEGER_TILES,   // mul_mmq.comp
    TUNER_SHADER_COOPMAT,         // mul_mm.comp with cooperative matrices or, where stock takes it, mul_mmq_cm1.comp
    TUNER_SHADER_COOPMAT2,        // mul_mm_cm2.comp
};

#define TUNER_CONSTANTS 13
#define TUNER_AS_STOCK  UINT32_MAX

// It has no padding, since pipelines are found by its bytes.
struct tuner_pipeline {
    uint32_t shader;
    uint32_t subgroup_size;  // 0 for any
    uint32_t split_k;
    uint32_t narrow_input;                // a kernel ahead turns the input into float16
    uint32_t constants[TUNER_CONSTANTS];  // the workgroup's size, rows and columns, and then the shader's own
    uint32_t own_words;
    // SPIR-V to run in the place of upstream's, with the same bindings and push constants. It must stay loaded.
    const uint32_t * own;
};

// A matmul's `gpu.context` points to this.
struct tuner_vulkan {
    uint32_t matrix_rows;  // of the device's cooperative matrices, or 0
    uint32_t matrix_columns;
    uint32_t matrix_depth;
    uint32_t integer_dot;  // the device multiplies bytes, and this matmul's input may be quantized
    void *   context;
    // The workspace that it takes, or TUNER_DECLINE if the device lacks what it needs.
    int64_t (*prepare)(void * context, const struct tuner_pipeline * pipeline);
    void (*run)(void * context, const struct tuner_pipeline * pipeline);
};

enum tuner_attention_shader {
    TUNER_ATTENTION_SCALAR,    // flash_attn.comp
    TUNER_ATTENTION_COOPMAT,   // flash_attn_cm1.comp
    TUNER_ATTENTION_FLIPPED,   // flash_attn_cm1_flip.comp, in which each subgroup has rows of its own
    TUNER_ATTENTION_COOPMAT2,  // flash_attn_cm2.comp
};

struct tuner_attention_plan {
    uint32_t shader;
    uint32_t threads;
    uint32_t subgroup_size;  // 0 for any
    uint32_t tile_rows;
    uint32_t tile_cells;
    uint32_t blocks_per_cu;  // the cache is split until there are this many workgroups
    uint32_t row_groups;     // the parts of a workgroup that share out its rows
    uint32_t head_lanes;     // the threads that share out a head's values
    uint32_t staging;        // the cache passes through shared memory
    uint32_t hold_queries;
    uint32_t padding_kb;  // shared memory that only keeps further workgroups off the compute unit
};

// And attention's to this.
struct tuner_vulkan_attention {
    void * context;
    int64_t (*prepare)(void * context, const struct tuner_attention_plan * plan);
    void (*run)(void * context, const struct tuner_attention_plan * plan);
};
