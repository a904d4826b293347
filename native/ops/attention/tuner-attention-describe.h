// Turns ggml's flash attention into a tuner_attention_call.
#pragma once

#include "ggml.h"
#include "tuner-attention.h"
#include "tuner-table.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <iterator>

// Where ggml keeps the op's options and operands. Trees that lack one leave its slot zero.
enum { TUNER_PARAM_SCALE = 0, TUNER_PARAM_ALIBI = 1, TUNER_PARAM_SOFTCAP = 2, TUNER_PARAM_UNKNOWN = 4 };
enum { TUNER_SOURCE_MASK = 3, TUNER_SOURCE_SINKS = 4, TUNER_SOURCE_CELLS = 5, TUNER_SOURCE_UNKNOWN = 6 };

// False for what no record may serve: ALiBi, capped logits, sparse or missing masks, and heads of two sizes.
static inline bool tuner_describe_attention(tuner_attention_call & call, const ggml_tensor * node) {
    const ggml_tensor *q = node->src[0], *k = node->src[1], *v = node->src[2], *mask = node->src[TUNER_SOURCE_MASK];
    const ggml_tensor *sinks = node->src[TUNER_SOURCE_SINKS], *cells = node->src[TUNER_SOURCE_CELLS];
    const int64_t      depth = cells ? cells->ne[0] : k->ne[1];
    const auto         is_set = [](auto value) { return bool(value); };
    if (node->op_params[TUNER_PARAM_ALIBI] || node->op_params[TUNER_PARAM_SOFTCAP] ||
        std::any_of(node->op_params + TUNER_PARAM_UNKNOWN, std::end(node->op_params), is_set) ||
        std::any_of(node->src + TUNER_SOURCE_UNKNOWN, std::end(node->src), is_set) || q->type != GGML_TYPE_F32 ||
        node->type != GGML_TYPE_F32 || !ggml_is_contiguous(node) || ggml_nelements(node) > INT32_MAX || k->ne[0] != v->ne[0] ||
        k->ne[2] != v->ne[2] || depth % TUNER_DEPTH_STEP || depth > INT32_MAX / 2 || !mask || mask->type != GGML_TYPE_F16 ||
        mask->ne[0] != depth || mask->ne[2] != 1 || mask->ne[3] != q->ne[3] ||
        (cells ? !ggml_is_contiguous(cells) || cells->ne[1] != q->ne[3] : k->ne[3] != q->ne[3] || v->ne[3] != q->ne[3])) {
        return false;
    }
    const auto strided = [](const ggml_tensor * t, bool shared = false) {
        return tuner_strided{ static_cast<const char *>(t->data), int64_t(t->nb[1]), int64_t(t->nb[2]), shared ? 0 : int64_t(t->nb[3]) };
    };
    call = { ggml_type_name(k->type), ggml_type_name(v->type), int(q->ne[0]), int(q->ne[2]), int(k->ne[2]), int(q->ne[1]), int(q->ne[3]),
             int(depth), 0, strided(q), strided(k, cells), strided(v, cells), strided(mask),
             mask->op == GGML_OP_NONE && (!cells || cells->op == GGML_OP_NONE),
             cells ? static_cast<const int32_t *>(cells->data) : nullptr, sinks ? static_cast<const float *>(sinks->data) : nullptr,
             static_cast<float *>(node->data), nullptr, {}, nullptr };
    std::memcpy(&call.scale, node->op_params + TUNER_PARAM_SCALE, sizeof(call.scale));
    return true;
}

static inline void tuner_attention_spell(const void * call, char * text, size_t room) {
    const tuner_attention_call & c = *static_cast<const tuner_attention_call *>(call);
    std::snprintf(text, room, "attention-%s-%s-d%d-h%d.%d-t%d.%d-%s-n%d.%d", c.key_type, c.value_type, c.head_size, c.heads, c.kv_heads,
                  c.tokens, c.sequences, c.sinks ? "sinks" : "none", c.depth, c.depth);
}

static inline tuner_request tuner_attention_request(const char * target, const tuner_attention_call * c) {
    return { target,
             { "attention", c->key_type, c->value_type, { c->tokens, c->sequences, c->head_size, c->heads, c->kv_heads, c->sinks != nullptr },
               c->depth, c->depth },
             c, tuner_attention_spell };
}

// A record for a power of two of tokens, or of sequences, serves the counts between that and the next lower one too.
static inline void tuner_round_counts_up(tuner_key & key) {
    for (int64_t * count : { key.numbers, key.numbers + 1 }) {
        int64_t power = 1;
        while (power < *count) {
            power *= 2;
        }
        *count = power;
    }
}

static inline tuner_choice tuner_choose_attention(const char * target, const tuner_attention_call & call, const char * cache) {
    tuner_request request = tuner_attention_request(target, &call);
    if (!ggml_tuner_choose(&request, nullptr).kernel) {
        tuner_round_counts_up(request.key);
    }
    return ggml_tuner_choose(&request, cache);
}
