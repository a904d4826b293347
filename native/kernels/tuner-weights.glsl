// Quantized weights, a unit of 32 at a time. A unit has two halves of 16 neighbours, which are what one load yields.
// `fetch` only issues the loads, so that a shader can do other work before it calls `decoded`. Ahead of the first
// such call, all THREADS call `prepare_decoding`.

layout(binding = 0) restrict readonly buffer WeightVectors { uvec4 weight_vectors[]; };
layout(binding = 0) restrict readonly buffer WeightWords { uint weight_words[]; };

// A weight is scale * byte + bias.
struct Unit {
    uvec4 bytes[2];
    vec2  scale;
    vec2  bias;
};

const uint NIBBLES = 0x0F0F0F0Fu;

// Most types' blocks start at any even byte. Sixteen bytes from there take five words, unless they are `whole` ones.
uvec4 four_words(uint at) {
    return uvec4(weight_words[at], weight_words[at + 1], weight_words[at + 2], weight_words[at + 3]);
}

uvec4 joined(uint before, uvec4 words, bool whole) {
    return whole ? words : (uvec4(before, words.xyz) >> 16) | (words << 16);
}

float half_in(uint word, bool upper) {
    return unpackHalf2x16(upper ? word >> 16 : word).x;
}

#if defined(IQ4_NL) || defined(IQ4_XS) || defined(MXFP4)

#    define SIGNED_BYTES
const uint CENTRE = 0;
#    ifdef MXFP4
const int LEVELS[] = { 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12 };
#    else
const int LEVELS[] = { -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113 };
#    endif

// For each byte, its two nibbles' levels in the first and third byte.
shared uint level_pairs[256];

void prepare_decoding() {
    for (uint at = gl_LocalInvocationID.x; at < 256; at += THREADS) {
        level_pairs[at] = (LEVELS[at % 16] & 0xFF) | (LEVELS[at / 16] & 0xFF) << 16;
    }
    barrier();
}

Unit from_levels(uvec4 nibbles, float scale) {
    uvec4 front, back;
    [[unroll]] for (uint at = 0; at < 4; ++at) {
        front[at] = level_pairs[nibbles[at] & 0xFFu] | level_pairs[(nibbles[at] >> 8) & 0xFFu] << 8;
        back[at]  = level_pairs[(nibbles[at] >> 16) & 0xFFu] | level_pairs[nibbles[at] >> 24] << 8;
    }
    return Unit(uvec4[2]((front & 0xFFFFu) | (back << 16), (front >> 16) | (back & 0xFFFF0000u)), vec2(scale), vec2(0));
}

#else

void prepare_decoding() {}

#endif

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

#elif defined(Q6_K)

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

#else

#    define HALVES_SHARE_A_SCALE

uint place_of(uint unit, uint side) {
    return 2 * unit + side;
}

#endif

#if defined(IQ4_XS)

const uint BLOCK_UNITS = 8;

struct Raw {
    uvec4 nibbles;
    uvec2 head;
};

Raw fetch(uint first_block, uint unit) {
    const uint at = (first_block + unit / 8) * 34;
    return Raw(four_words(at + 2 + 4 * (unit % 8)), uvec2(weight_words[at], weight_words[at + 1]));
}

Unit decoded(Raw raw, uint unit) {
    const uint factor = (raw.head.y >> 4 * (unit % 8)) % 16 + (raw.head.x >> (16 + 2 * (unit % 8))) % 4 * 16;
    return from_levels(raw.nibbles, half_in(raw.head.x, false) * (float(factor) - 32));
}

#elif defined(MXFP4)

const uint BLOCK_UNITS = 1;

// A block starts at any byte.
struct Raw {
    uvec4 words;
    uint  head, shift;
};

Raw fetch(uint first_block, uint unit) {
    const uint block = (first_block + unit) * 17;
    return Raw(four_words(block / 4 + 1), weight_words[block / 4], 8 * (block % 4));
}

Unit decoded(Raw raw, uint unit) {
    const uvec4 before = uvec4(raw.head, raw.words.xyz) >> raw.shift;
    // The levels are twice the values.
    return from_levels((before >> 8) | (raw.words << (24 - raw.shift)), 0.5 * uintBitsToFloat((before.x & 0xFFu) << 23));
}

#elif defined(Q5_0)

const uint BLOCK_UNITS = 1, CENTRE = 16;

struct Raw {
    uvec4 words;
    uvec2 head;
    bool  odd;
};

Raw fetch(uint first_block, uint unit) {
    const uint block = (first_block + unit) * 11, at = block / 2;
    return Raw(four_words(at + 2), uvec2(weight_words[at], weight_words[at + 1]), block % 2 == 1);
}

// Each of the 16 lowest bits as the fifth bit of a byte.
uvec4 spread(uint bits) {
    return ((uvec4(bits) >> uvec4(0, 4, 8, 12)) & 15u) * 0x02040810u & 0x10101010u;
}

Unit decoded(Raw raw, uint unit) {
    const uvec4 low   = joined(raw.head.y, raw.words, raw.odd);
    const uint  high  = raw.odd ? raw.head.y : (raw.head.x >> 16) | (raw.head.y << 16);
    const vec2  scale = vec2(half_in(raw.head.x, raw.odd));
    return Unit(uvec4[2]((low & NIBBLES) | spread(high), ((low >> 4) & NIBBLES) | spread(high >> 16)), scale, -float(CENTRE) * scale);
}

#elif defined(Q8_0) || defined(Q4_0) || defined(IQ4_NL)

const uint BLOCK_UNITS = 1;
#    if defined(Q8_0)
#        define SIGNED_BYTES
const uint BLOCK_VECTORS = 2, CENTRE = 0;
#    elif defined(Q4_0)
const uint BLOCK_VECTORS = 1, CENTRE = 8;
#    else
const uint BLOCK_VECTORS = 1;
#    endif

struct Raw {
    uvec4 words[BLOCK_VECTORS];
    uint  head;
    bool  odd;
};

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
#    if defined(Q8_0)
    return Unit(uvec4[2](first, joined(raw.words[0].w, raw.words[1], raw.odd)), scale, vec2(0));
#    elif defined(IQ4_NL)
    return from_levels(first, scale.x);
#    else
    return Unit(uvec4[2](first & NIBBLES, (first >> 4) & NIBBLES), scale, -float(CENTRE) * scale);
#    endif
}

#endif
