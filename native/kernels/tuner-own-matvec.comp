// A few tokens by integer dot products. A unit of weights is loaded and unpacked once for all of them.
// The bindings and push constants are those of upstream's matrix-vector shaders.
#version 450
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_integer_dot_product : require
#extension GL_KHR_shader_subgroup_shuffle : require

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint THREADS = 32;
layout(constant_id = 1) const uint ROWS    = 1;
layout(constant_id = 2) const uint COLUMNS = 1;
layout(constant_id = 3) const uint LANES   = 32;  // that share a row
layout(constant_id = 4) const uint K       = 256;

#include "tuner-weights.glsl"

const uint THREAD_ROWS = ROWS * LANES / THREADS, UNITS = K / 32, HALVES = K / 16, OUTPUTS = ROWS * COLUMNS;

layout(binding = 2) writeonly buffer Output { float results[]; };
layout(binding = 3) readonly buffer FirstFused { float first_fused[]; };
layout(binding = 4) readonly buffer SecondFused { float second_fused[]; };
const uint ADD_FIRST = 1, ADD_SECOND = 2, TIMES_FIRST = 4, TIMES_SECOND = 8;
#ifdef ROUTED
layout(binding = 5) readonly buffer Routes { int routes[]; };
#endif

layout(push_constant) uniform Call {
    uint k, weight_stride, input_stride, rows, matrix_values, token_inputs, token_outputs, fused;
#ifdef ROUTED
    uint slots, slot_inputs, token, token_routes;
#endif
} call;

// Sixteen values of the input, which are scale * byte.
struct Input {
    ivec4 bytes;
    float scale, sum;
};

int products(ivec4 a, ivec4 b) {
    return dotPacked4x8EXT(a.x, b.x) + dotPacked4x8EXT(a.y, b.y) + dotPacked4x8EXT(a.z, b.z) + dotPacked4x8EXT(a.w, b.w);
}

float sum_of(ivec4 bytes, float scale) {
    return scale * float(products(bytes, ivec4(0x01010101)));
}

#ifdef QUANTIZES

layout(binding = 1) readonly buffer Floats { vec4 floats[]; };

shared ivec4 input_bytes[COLUMNS * HALVES];
shared vec2  input_factors[COLUMNS * HALVES];

// As upstream's kernel would, in blocks of 32. Two neighbouring threads share one.
void quantize(uint first, uint thread) {
    for (uint at = thread; at < COLUMNS * HALVES; at += THREADS) {
        const uint from = (first + at / HALVES * call.token_inputs) / 4 + at % HALVES * 4;
        const mat4 own  = mat4(floats[from], floats[from + 1], floats[from + 2], floats[from + 3]);
        const vec4 tops = max(max(abs(own[0]), abs(own[1])), max(abs(own[2]), abs(own[3])));
        float      top  = max(max(tops.x, tops.y), max(tops.z, tops.w));
        top             = max(top, subgroupShuffleXor(top, 1));
        const float inverse = top > 1e-30 ? 127 / top : 0;
        ivec4       bytes;
        [[unroll]] for (uint word = 0; word < 4; ++word) {
            // Beside 1.5 * 2^23 a float has no fraction, and its lowest byte is the integer.
            const ivec4 rounded = floatBitsToInt(fma(own[word], vec4(inverse), vec4(12582912))) & 0xFF;
            bytes[word]         = rounded.x | rounded.y << 8 | rounded.z << 16 | rounded.w << 24;
        }
        input_bytes[at]   = bytes;
        input_factors[at] = vec2(top / 127, sum_of(bytes, top / 127));
    }
    barrier();
}

Input input_at(uint first, uint column, uint place) {
    const uint at = column * HALVES + place;
    return Input(input_bytes[at], input_factors[at].x, input_factors[at].y);
}

#else

// Upstream has four blocks together: their scales, and then their bytes.
layout(binding = 1) restrict readonly buffer InputVectors { ivec4 input_vectors[]; };
layout(binding = 1) restrict readonly buffer InputWords { uint input_words[]; };

Input input_at(uint first, uint column, uint place) {
    const uint  at    = first / 16 + column * HALVES + place;
    const ivec4 bytes = input_vectors[at / 8 * 9 + 1 + at % 8];
    const float scale = unpackHalf2x16(input_words[at / 8 * 36 + at % 8 / 2]).x;
    return Input(bytes, scale, sum_of(bytes, scale));
}

#endif

float product(Unit weights, Input low, Input high) {
    const ivec2 whole = ivec2(products(ivec4(weights.bytes[0]), low.bytes), products(ivec4(weights.bytes[1]), high.bytes));
#if defined(SIGNED_BYTES)
    return weights.scale.x * low.scale * float(whole.x + whole.y);
#elif defined(HALVES_SHARE_A_SCALE)
    return weights.scale.x * low.scale * float(whole.x + whole.y) + weights.bias.x * (low.sum + high.sum);
#else
    return dot(weights.scale * vec2(low.scale, high.scale), vec2(whole)) + dot(weights.bias, vec2(low.sum, high.sum));
#endif
}

// An output's lanes are added in two steps, first by PARTS threads.
const uint PARTS = LANES > 32 ? 8 : LANES > 8 ? 4 : 1, SPAN = LANES / PARTS, LINE = LANES + 1;
shared float partial[OUTPUTS * LINE];

float added(uint from, uint count, uint stride) {
    float sum = 0;
    [[unroll]] for (uint at = 0; at < count; ++at) {
        sum += partial[from + at * stride];
    }
    return sum;
}

void main() {
    const uint first_row = ROWS * (gl_WorkGroupID.x + gl_NumWorkGroups.x * gl_WorkGroupID.z);
    if (first_row >= call.rows) {
        return;
    }
#ifdef ROUTED
    const uint slot = gl_WorkGroupID.y;
    // A slot that is routed to -1 gets zeros.
    const int  route = routes[call.token * call.token_routes + slot];
    const uint expert = max(route, 0), first_output = call.token * call.token_outputs + slot * call.rows;
    const uint first_input = call.token * call.token_inputs + slot % call.slot_inputs * call.input_stride;
#else
    const uint expert = 0, first_output = 0, first_input = 0;
#endif
    const uint thread = gl_SubgroupID * gl_SubgroupSize + gl_SubgroupInvocationID;
    const uint lane = thread % LANES, own_row = thread / LANES * THREAD_ROWS;

    uint  blocks[THREAD_ROWS];
    Raw   raw[THREAD_ROWS];
    float sums[COLUMNS * THREAD_ROWS];
    [[unroll]] for (uint row = 0; row < THREAD_ROWS; ++row) {
        blocks[row] = (expert * call.rows + min(first_row + own_row + row, call.rows - 1)) * (UNITS / BLOCK_UNITS);
        raw[row]    = fetch(blocks[row], min(lane, UNITS - 1));
    }
    [[unroll]] for (uint at = 0; at < COLUMNS * THREAD_ROWS; ++at) {
        sums[at] = 0;
    }
    prepare_decoding();
#ifdef QUANTIZES
    quantize(first_input, thread);
#endif

    [[dont_unroll]] for (uint unit = lane; unit < UNITS; unit += LANES) {
        Unit weights[THREAD_ROWS];
        [[unroll]] for (uint row = 0; row < THREAD_ROWS; ++row) {
            weights[row] = decoded(raw[row], unit);
        }
        if (UNITS > LANES && unit + LANES < UNITS) {
            [[unroll]] for (uint row = 0; row < THREAD_ROWS; ++row) {
                raw[row] = fetch(blocks[row], unit + LANES);
            }
        }
        [[unroll]] for (uint column = 0; column < COLUMNS; ++column) {
            const Input low = input_at(first_input, column, place_of(unit, 0)), high = input_at(first_input, column, place_of(unit, 1));
            [[unroll]] for (uint row = 0; row < THREAD_ROWS; ++row) {
                sums[column * THREAD_ROWS + row] += product(weights[row], low, high);
            }
        }
    }

    [[unroll]] for (uint at = 0; at < COLUMNS * THREAD_ROWS; ++at) {
        partial[(at / THREAD_ROWS * ROWS + own_row + at % THREAD_ROWS) * LINE + lane] = sums[at];
    }
    barrier();
    if (PARTS > 1) {
        for (uint at = thread; at < OUTPUTS * PARTS; at += THREADS) {
            const uint from = at % OUTPUTS * LINE + at / OUTPUTS * SPAN;
            partial[from]   = added(from, SPAN, 1);
        }
        barrier();
    }
    for (uint at = thread; at < OUTPUTS; at += THREADS) {
        const uint row = first_row + at % ROWS, to = first_output + at / ROWS * call.token_outputs + row;
        if (row < call.rows) {
            float sum = PARTS > 1 ? added(at * LINE, PARTS, SPAN) : added(at * LINE, LANES, 1);
#ifdef ROUTED
            sum += (call.fused & ADD_FIRST) != 0 ? first_fused[expert * call.rows + row] : 0;
            sum *= (call.fused & TIMES_FIRST) != 0 ? first_fused[slot] : 1;
            sum *= (call.fused & TIMES_SECOND) != 0 ? second_fused[slot] : 1;
            sum = route < 0 ? 0 : sum;
#else
            sum += (call.fused & ADD_FIRST) != 0 ? first_fused[to] : 0;
            sum += (call.fused & ADD_SECOND) != 0 ? second_fused[to] : 0;
#endif
            results[to] = sum;
        }
    }
}
