// Turns three of ggml's nodes into a tuner_delta_call: the gather of the states, the delta net, and their copy back.
#pragma once

#include "ggml.h"
#include "tuner-delta.h"
#include "tuner-table.h"

#include <algorithm>
#include <cstdio>
#include <iterator>

enum { TUNER_DELTA_STATE = 5 };

static inline const ggml_tensor * tuner_owner_of(const ggml_tensor * tensor) {
    return tensor->view_src ? tensor->view_src : tensor;
}

// False for what no record may serve: several tokens of a sequence, a gate for each value, and other layouts.
static inline bool tuner_describe_delta(tuner_delta_call & call, const ggml_tensor * gather, const ggml_tensor * net, const ggml_tensor * copy) {
    const ggml_tensor *cache = gather->src[0], *slots = gather->src[1], *q = net->src[0], *k = net->src[1], *v = net->src[2];
    const ggml_tensor *gates = net->src[3], *betas = net->src[4], *states = net->src[TUNER_DELTA_STATE], *new_states = copy->src[0];
    const auto         is_set = [](auto value) { return bool(value); };
    // The first option is how many of the last tokens' states are kept.
    if (!states || std::any_of(net->src + TUNER_DELTA_STATE + 1, std::end(net->src), is_set) ||
        std::any_of(net->op_params + 1, std::end(net->op_params), is_set)) {
        return false;
    }
    const int64_t size = v->ne[0], heads = v->ne[1], sequences = v->ne[3], outputs = size * heads * sequences;
    const size_t  slot_bytes = size * size * heads * sizeof(float);
    const auto    packed     = [](const ggml_tensor * t, int64_t count) { return t->type == GGML_TYPE_F32 && ggml_is_contiguous(t) && ggml_nelements(t) == count; };
    const auto    aligned    = [](const ggml_tensor * t) { return (reinterpret_cast<uintptr_t>(t->data) | t->nb[1] | t->nb[3]) % 16 == 0; };
    const auto    in_heads   = [&](const ggml_tensor * t) {
        return t->type == GGML_TYPE_F32 && t->nb[0] == sizeof(float) && t->ne[0] == size && t->ne[2] == 1 && t->ne[3] == sequences;
    };
    const bool operands = in_heads(q) && in_heads(k) && in_heads(v) && aligned(q) && aligned(k) && q->ne[1] == k->ne[1] &&
                          heads % k->ne[1] == 0 && packed(gates, heads * sequences) && packed(betas, heads * sequences);
    const bool gathered = packed(gather, size * outputs) && packed(states, size * outputs) && states->view_src == gather &&
                          packed(cache, cache->ne[1] * size * size * heads) && cache->nb[1] == slot_bytes && aligned(cache) &&
                          ggml_nelements(slots) == sequences && ggml_is_contiguous(slots) && tuner_owner_of(slots)->op == GGML_OP_NONE;
    const bool stored = packed(new_states, size * outputs) && new_states->view_src == net && new_states->view_offs == outputs * sizeof(float) &&
                        packed(copy, size * outputs) && copy->view_src == tuner_owner_of(cache) &&
                        (static_cast<char *>(copy->data) - static_cast<char *>(cache->data)) % int64_t(slot_bytes) == 0;
    if (!operands || !gathered || !stored || size * outputs > INT32_MAX) {
        return false;
    }
    const auto floats  = [](const ggml_tensor * t) { return static_cast<float *>(t->data); };
    const auto strided = [&](const ggml_tensor * t) { return tuner_heads{ floats(t), int64_t(t->nb[1] / sizeof(float)), int64_t(t->nb[3] / sizeof(float)) }; };
    call = { int(size), int(heads), int(k->ne[1]), int(sequences), strided(q), strided(k), strided(v), floats(gates), floats(betas),
             floats(cache), static_cast<const int32_t *>(slots->data), floats(copy), floats(net), nullptr, {} };
    return true;
}

static inline void tuner_delta_spell(const void * call, char * text, size_t room) {
    const tuner_delta_call & c = *static_cast<const tuner_delta_call *>(call);
    std::snprintf(text, room, "delta-f32-d%d-h%d.%d-b%d.%d", c.head_size, c.heads, c.key_heads, c.sequences, c.sequences);
}

static inline tuner_request tuner_delta_request(const char * target, const tuner_delta_call * c) {
    return { target, { "delta", "f32", "", { c->head_size, c->heads, c->key_heads }, c->sequences, c->sequences }, c, tuner_delta_spell };
}
