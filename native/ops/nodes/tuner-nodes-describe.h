// Turns ggml nodes into a program for one token. A node is taken only if it treats each token alike and by itself.
#pragma once

#include "ggml-backend.h"
#include "tuner-describe.h"
#include "tuner-nodes.h"

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

// One token's part of a tensor of floats. Strides count floats.
struct tuner_slice {
    int64_t columns, rows, column_stride, row_stride, token_stride;
    int     axis;  // the one that the tokens lie along: the outermost

    static std::optional<tuner_slice> of(const ggml_tensor * t, int64_t tokens) {
        const int  axis  = tokens == 1 ? 0 : ggml_n_dims(t) - 1;
        const bool parts = tokens == 1 ? t->ne[2] * t->ne[3] == 1 : axis == 1 ? t->ne[1] % tokens == 0 : t->ne[axis] == tokens && t->ne[2] * t->ne[3] == tokens;
        if (t->type != GGML_TYPE_F32 || !parts || ggml_nbytes(t) > INT32_MAX) {
            return {};
        }
        const auto    floats = [&](int along) { return int64_t(t->nb[along] / sizeof(float)); };
        const int64_t rows   = axis == 1 ? t->ne[1] / tokens : t->ne[1];
        return tuner_slice{ t->ne[0], rows, t->ne[0] == 1 ? 1 : floats(0), rows == 1 ? t->ne[0] : floats(1),
                            axis == 0 ? 0 : floats(axis) * (axis == 1 ? rows : 1), axis };
    }

    int64_t count() const { return columns * rows; }

    int64_t extent() const { return (columns - 1) * column_stride + (rows - 1) * row_stride + 1; }

    bool dense() const { return column_stride == 1 && row_stride == columns; }
};

class tuner_program {
public:
    explicit tuner_program(int64_t count) : tokens(count) {}

    int64_t tokens;

    // False, and nothing has changed, if the node cannot be a part of it.
    bool add(const ggml_tensor * node) {
        const size_t before = items.size();
        fits                = tokens > 0 && tokens <= most_tokens;
        const item made     = fits ? describe(node) : item{};
        items.push_back(made);
        // Blocks are not ordered, so a cache that one writes is read by none.
        for (const item & one : items) {
            for (const item & other : items) {
                fits = fits && (&one == &other || !one.writes_a_cache() || owner(one.tensor) != owner(other.tensor));
            }
        }
        fits = fits && items.size() <= TUNER_MOST_ITEMS;
        items.resize(fits ? items.size() : before);
        return fits;
    }

    // The node's result is written out.
    void keep(const ggml_tensor * node) { items[find(node)].text += "/out"; }

    bool computes(const ggml_tensor * tensor) const { return find(under_views(tensor)) >= 0; }

    bool reads_memory_of(const ggml_tensor * node) const {
        const auto begin = [](const ggml_tensor * t) { return static_cast<const char *>(t->data); };
        return std::any_of(items.begin(), items.end(), [&](const item & one) {
            return !one.computed && begin(one.tensor) < begin(node) + ggml_nbytes(node) && begin(node) < begin(one.tensor) + ggml_nbytes(one.tensor);
        });
    }

    std::string text() const {
        std::string all;
        for (const item & one : items) {
            all += (all.empty() ? "" : "+") + one.text;
        }
        return all;
    }

    void point(tuner_nodes_call & call) const {
        for (size_t i = 0; i < items.size(); ++i) {
            call.items[i] = { static_cast<char *>(items[i].tensor->data), items[i].stride, items[i].tensor->op_params };
        }
    }

private:
    // A dot product takes a block, and reads its weights anew for every token.
    static constexpr int64_t most_tokens = 65535, most_dots = 2048, largest_dot = 16384;

    struct item {
        std::string         text;
        const ggml_tensor * tensor;
        int64_t             stride;
        bool                computed;

        bool writes_a_cache() const { return computed && tensor->view_src; }
    };

    static const ggml_tensor * owner(const ggml_tensor * t) { return t->view_src ? t->view_src : t; }

    static const ggml_tensor * under_views(const ggml_tensor * t) {
        while (t->op == GGML_OP_VIEW || t->op == GGML_OP_RESHAPE || t->op == GGML_OP_PERMUTE || t->op == GGML_OP_TRANSPOSE) {
            t = t->src[0];
        }
        return t;
    }

    static bool is_shared(const ggml_tensor * t) {
        const ggml_tensor * own = owner(t);
        return own->op == GGML_OP_NONE && own->buffer && ggml_backend_buffer_get_usage(own->buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
    }

    static std::string dotted(std::string text, std::initializer_list<int64_t> numbers) {
        for (const int64_t number : numbers) {
            text += "." + std::to_string(number);
        }
        return text;
    }

    void require(bool holds) { fits = fits && holds; }

    int find(const ggml_tensor * node) const {
        const auto found = std::find_if(items.begin(), items.end(), [&](const item & one) { return one.computed && one.tensor == node; });
        return found == items.end() ? -1 : int(found - items.begin());
    }

    tuner_slice slice(const ggml_tensor * t, int64_t among) {
        const auto found = tuner_slice::of(t, among);
        require(found.has_value());
        return found.value_or(tuner_slice{ 1, 1, 1, 1, 0, 0 });
    }

    // These give an operand's text.

    std::string input(const ggml_tensor * t, const std::string & text, int64_t stride) {
        require(!computes(t));
        const auto found = std::find_if(items.begin(), items.end(), [&](const item & one) {
            return under_views(one.tensor) == under_views(t) && one.tensor->data == t->data && one.stride == stride && one.text == text;
        });
        const auto index = found - items.begin();
        if (found == items.end()) {
            items.push_back({ text, t, stride, false });
        }
        return "/" + std::to_string(index);
    }

    std::string weights(const ggml_tensor * t) {
        const tuner_slice s = slice(t, 1);
        require(is_shared(t) && s.dense());
        return input(t, dotted("w", { s.columns, s.rows }), 0);
    }

    std::string indices(const ggml_tensor * t, const char * kind, ggml_type type, int each = 1) {
        require(t->type == type && ggml_is_contiguous(t) && ggml_nelements(t) == each * tokens);
        return input(t, dotted(kind, { each, 1 }), ggml_type_size(type));
    }

    std::string floats(const ggml_tensor * t) {
        const tuner_slice   s     = slice(t, tokens);
        const ggml_tensor * under = under_views(t);
        const int           index = find(under);
        require(!is_shared(t));
        if (index < 0) {
            const std::string text = dotted("x", { s.columns, s.rows });
            return input(t, s.dense() ? text : dotted(text, { s.column_stride, s.row_stride }), s.token_stride * sizeof(float));
        }
        const tuner_slice whole  = slice(under, tokens);
        const int64_t     offset = t == under ? 0 : t->view_offs / sizeof(float);
        require(!under->view_src && s.token_stride == whole.token_stride && offset + s.extent() <= whole.count());
        const std::string text = "/" + std::to_string(index);
        return s.dense() && s.columns == whole.columns && s.rows == whole.rows ? text : dotted(text, { offset, s.columns, s.rows, s.column_stride, s.row_stride });
    }

    // The second of a binary op, which is repeated to the node's shape.
    std::string repeated(const ggml_tensor * t, const tuner_slice & to) {
        const tuner_slice s = slice(t, is_shared(t) ? 1 : tokens);
        require((s.columns == 1 || s.columns == to.columns) && (s.rows == 1 || s.rows == to.rows));
        require(is_shared(t) || (s.axis == to.axis && (s.axis != 1 || s.rows == to.rows)));
        return is_shared(t) ? weights(t) : floats(t);
    }

    std::string alike(const ggml_tensor * t, const ggml_tensor * node) {
        require(ggml_are_same_shape(t, node));
        return floats(t);
    }

    item describe(const ggml_tensor * node) {
        ggml_tensor * const * from = node->src;
        if (node->op == GGML_OP_SET_ROWS) {
            return put(node);
        }
        const tuner_slice s = slice(node, tokens);
        require(s.dense() && (node->op == GGML_OP_CPY ? node->view_src && node->view_src->op == GGML_OP_NONE : !node->view_src));
        std::string text;
        const auto  named = [&](const char * name) -> std::string & { return text = dotted(name, { s.columns, s.rows }); };
        switch (node->op) {
            case GGML_OP_RMS_NORM:
            case GGML_OP_SCALE:
                named(node->op == GGML_OP_SCALE ? "scale" : "norm") += alike(from[0], node);
                break;
            case GGML_OP_UNARY:
                named(activation(node)) += alike(from[0], node);
                break;
            case GGML_OP_ADD:
            case GGML_OP_MUL:
                named(node->op == GGML_OP_ADD ? "add" : "mul") += alike(from[0], node);
                text += repeated(from[1], s);
                break;
            case GGML_OP_CONT:
            case GGML_OP_CPY:
                require(slice(from[0], tokens).count() == s.count());
                named(node->op == GGML_OP_CPY ? "store" : "copy") += floats(from[0]);
                break;
            case GGML_OP_GET_ROWS:
                require(s.rows == 1 && from[0]->type == GGML_TYPE_F32 && ggml_n_dims(from[0]) <= 2 && from[0]->nb[0] == sizeof(float));
                named("gather") += input(from[0], dotted("table", { s.columns, 1 }), from[0]->nb[1]);
                text += indices(from[1], "index", GGML_TYPE_I32);
                break;
            case GGML_OP_CONCAT:
                require(node->op_params[0] == 0);
                named("concat") += floats(from[0]);
                text += floats(from[1]);
                break;
            case GGML_OP_SSM_CONV:
                require(node->ne[1] == 1 && node->ne[2] == tokens && from[1]->ne[0] <= 8);
                named("conv") += floats(from[0]);
                text += weights(from[1]);
                break;
            case GGML_OP_ROPE:
                rope(node, named("rope"));
                break;
            case GGML_OP_MUL_MAT:
                if (node->op_params[TUNER_PARAM_HINT] == 1) {
                    require(s.columns >= 32 && s.columns <= 512 && !(s.columns & (s.columns - 1)));
                    named("hadamard") += alike(from[1], node);
                    break;
                }
                require(node->op_params[TUNER_PARAM_HINT] == 0 && s.rows == 1 && s.columns * tokens <= most_dots && from[0]->ne[0] <= largest_dot);
                named("dot") += floats(from[1]);
                text += weights(from[0]);
                break;
            default:
                require(false);
        }
        return { text, node, int64_t(s.token_stride * sizeof(float)), true };
    }

    const char * activation(const ggml_tensor * node) {
        switch (ggml_get_unary_op(node)) {
            case GGML_UNARY_OP_SILU:    return "silu";
            case GGML_UNARY_OP_SIGMOID: return "sigmoid";
            case GGML_UNARY_OP_GELU:    return "gelu";
            case GGML_UNARY_OP_TANH:    return "tanh";
            default:
                // Not every llama.cpp has this one.
                require(strcmp(ggml_op_desc(node), "SOFTPLUS") == 0);
                return "softplus";
        }
    }

    void rope(const ggml_tensor * node, std::string & text) {
        enum { plain = 0, neox = 2, sectioned = 8, interleaved = 40 };
        const int32_t *p = node->op_params, *sections = p + 11;
        const int      rotated = p[1], mode = p[2], offset = p[15];
        const bool     several = mode == sectioned || mode == interleaved;
        require((several || mode == plain || mode == neox) && offset == 0 && node->ne[2] == tokens && node->ne[0] % 2 == 0);
        text = dotted(text, { rotated, mode });
        text = several ? dotted(text, { sections[0], sections[1], sections[2], sections[3] }) : text;
        text += alike(node->src[0], node);
        text += indices(node->src[1], "position", GGML_TYPE_I32, several ? 4 : 1);
        text += node->src[2] ? weights(node->src[2]) : "";
    }

    item put(const ggml_tensor * node) {
        const ggml_type type = node->type;
        require(type == GGML_TYPE_F32 || type == GGML_TYPE_F16 || type == GGML_TYPE_BF16 || type == GGML_TYPE_Q8_0 || type == GGML_TYPE_Q4_0);
        require(node->view_src && node->view_src->op == GGML_OP_NONE && ggml_n_dims(node) <= 2 && node->src[0]->ne[1] == tokens);
        std::string text = dotted(std::string("put_") + ggml_type_name(type), { node->ne[0], 1 });
        text += floats(node->src[0]);
        text += indices(node->src[1], "cell", GGML_TYPE_I64);
        return { text, node, int64_t(node->nb[1]), true };
    }

    std::vector<item> items;
    bool              fits = true;
};

static inline void tuner_nodes_spell(const void * call, char * text, size_t room) {
    const tuner_nodes_call & c = *static_cast<const tuner_nodes_call *>(call);
    snprintf(text, room, "nodes-f32-b%lld.%lld-%s", (long long) c.tokens, (long long) c.tokens, c.program);
}

static inline tuner_request tuner_nodes_request(const char * target, const tuner_nodes_call * call) {
    return { target, { "nodes", "f32", call->program, {}, call->tokens, call->tokens }, call, tuner_nodes_spell };
}
