// Quantized weights, a unit of 32 at a time. A unit has two halves of 16 neighbours, which are what one load yields.
// `fetch` only issues the loads, so that a shader can do other work before it calls `decoded`.

layout(binding = 0) restrict readonly buffer WeightVectors { uvec4 weight_vectors[]; };
layout(binding = 0) restrict readonly buffer WeightWords { uint weight_words[]; };

// A weight is scale * byte + bias.
struct Unit {
    uvec4 bytes[2];
    vec2  scale;
    vec2  bias;
};

const uint NIBBLES = 0x0F0F0F0Fu;

#if defined(Q4_K) || defined(Q5_K)

const uint BLOCK_UNITS = 8;
#    ifdef Q5_K
const uint BLOCK_VECTORS = 11, CENTRE = 16;
#    else
const uint BLOCK_VECTORS = 9, CENTRE = 8;
#    endif

struct Raw {
    uvec4 head, low;
#    ifdef Q5_K
    uvec4 high;
#    endif
};

// Where a half lies in its row, in steps of 16.
uint place_of(uint unit, uint side) {
    return unit / 2 * 4 + unit % 2 + 2 * side;
}

Raw fetch(uint first_block, uint unit) {
    const uint at = (first_block + unit / 8) * BLOCK_VECTORS;
    Raw raw;
    raw.head = weight_vectors[at];
    raw.low  = weight_vectors[at + BLOCK_VECTORS - 8 + unit % 8];
#    ifdef Q5_K
    raw.high = weight_vectors[at + 1 + unit % 2];
#    endif
    return raw;
}

vec2 two_bytes(uint word) {
    return vec2(word & 0xFFu, word >> 8);
}

Unit decoded(Raw raw, uint unit) {
    const uvec3 six_bits = raw.head.yzw >> (8 * (unit & 2u));
    const uvec2 late     = (uvec2(six_bits.z, six_bits.z >> 4) & 0x0F0Fu) | ((six_bits.xy >> 2) & 0x3030u);
    const uvec2 factors  = (unit & 4u) == 0 ? six_bits.xy & 0x3F3Fu : late;
    const vec2  of_block = unpackHalf2x16(raw.head.x);
    Unit own = { { raw.low & NIBBLES, (raw.low >> 4) & NIBBLES }, of_block.x * two_bytes(factors.x), -of_block.y * two_bytes(factors.y) };
#    ifdef Q5_K
    const uvec4 high = raw.high >> (unit & 6u);
    own.bytes[0] |= (high << 4) & 0x10101010u;
    own.bytes[1] |= (high << 3) & 0x10101010u;
#    endif
    return own;
}

#else

// These types' blocks start at any even byte. Sixteen bytes from there take five words, unless they are `whole` ones.
uvec4 four_words(uint at) {
    return uvec4(weight_words[at], weight_words[at + 1], weight_words[at + 2], weight_words[at + 3]);
}

uvec4 joined(uint before, uvec4 words, bool whole) {
    return whole ? words : (uvec4(before, words.xyz) >> 16) | (words << 16);
}

float half_in(uint word, bool upper) {
    return unpackHalf2x16(upper ? word >> 16 : word).x;
}

#    ifdef Q6_K

const uint BLOCK_UNITS = 8, CENTRE = 32;

struct Raw {
    uvec4 low, high;
    uvec2 before, factors;
    uint  scale;
    bool  odd;
};

uint place_of(uint unit, uint side) {
    return unit / 4 * 8 + unit % 4 + 4 * side;
}

Raw fetch(uint first_block, uint unit) {
    // In pairs of bytes.
    const uint block = (first_block + unit / 8) * 105, part = unit / 4 % 2;
    const uint low = block + 8 * (unit % 8), high = block + 64 + 16 * part + 8 * (unit % 2);
    const uint factors = (block + 96 + 4 * part + unit / 2 % 2) / 2;
    return Raw(four_words((low + 1) / 2), four_words((high + 1) / 2), uvec2(weight_words[low / 2], weight_words[high / 2]),
               uvec2(weight_words[factors], weight_words[factors + 1]), weight_words[block / 2 + 52], block % 2 == 1);
}

Unit decoded(Raw raw, uint unit) {
    const uvec4 low   = joined(raw.before.x, raw.low, !raw.odd);
    const uvec4 high  = joined(raw.before.y, raw.high, !raw.odd) >> (unit & 2u);
    const int   place = int(8 * ((unit + (raw.odd ? 2 : 0)) % 4));
    const vec2  scale = half_in(raw.scale, raw.odd) * vec2(bitfieldExtract(ivec2(raw.factors), place, 8));
    return Unit(uvec4[2]((low & NIBBLES) | ((high << 4) & 0x30303030u), ((low >> 4) & NIBBLES) | (high & 0x30303030u)), scale,
                -float(CENTRE) * scale);
}

#    else

#        define HALVES_SHARE_A_SCALE
const uint BLOCK_UNITS = 1;
#        ifdef Q8_0
#            define SIGNED_BYTES
const uint BLOCK_VECTORS = 2, CENTRE = 0;
#        else
const uint BLOCK_VECTORS = 1, CENTRE = 8;
#        endif

struct Raw {
    uvec4 words[BLOCK_VECTORS];
    uint  head;
    bool  odd;
};

uint place_of(uint unit, uint side) {
    return 2 * unit + side;
}

Raw fetch(uint first_block, uint unit) {
    const uint block = (first_block + unit) * (1 + 8 * BLOCK_VECTORS);
    Raw raw;
    raw.head = weight_words[block / 2];
    raw.odd  = block % 2 == 1;
    [[unroll]] for (uint at = 0; at < BLOCK_VECTORS; ++at) {
        raw.words[at] = four_words(block / 2 + 1 + 4 * at);
    }
    return raw;
}

Unit decoded(Raw raw, uint unit) {
    const uvec4 first = joined(raw.head, raw.words[0], raw.odd);
    const vec2  scale = vec2(half_in(raw.head, raw.odd));
#        ifdef Q8_0
    return Unit(uvec4[2](first, joined(raw.words[0].w, raw.words[1], raw.odd)), scale, vec2(0));
#        else
    return Unit(uvec4[2](first & NIBBLES, (first >> 4) & NIBBLES), scale, -float(CENTRE) * scale);
#        endif
}

#    endif
#endif
