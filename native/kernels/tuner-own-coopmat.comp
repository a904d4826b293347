// Tiles of cooperative matrices. The next steps' operands wait in registers while one step is multiplied.
// The bindings and push constants are those of upstream's tiled shaders, with a float16 input.
//
// Any order along k gives the same sums, so both tiles are kept in the order in which the weights are quickest to unpack.
#version 450
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint THREADS        = 32;
layout(constant_id = 1) const uint ROWS           = 16;
layout(constant_id = 2) const uint COLUMNS        = 16;
layout(constant_id = 3) const uint DEPTH          = 32;
layout(constant_id = 4) const uint WARP_ROWS      = 16;
layout(constant_id = 5) const uint WARP_COLUMNS   = 16;
layout(constant_id = 6) const uint K_GROUPS       = 1;  // the subgroups that share out a step
layout(constant_id = 7) const uint MATRIX_ROWS    = 16;
layout(constant_id = 8) const uint MATRIX_COLUMNS = 16;
layout(constant_id = 9) const uint MATRIX_DEPTH   = 16;
layout(constant_id = 10) const uint LOOK_AHEAD    = 1;
layout(constant_id = 11) const uint BUFFERS       = 1;
layout(constant_id = 12) const uint SWITCHES      = 0;
const bool UNPACK_AHEAD = (SWITCHES & 1) != 0, DIRECT_STORE = (SWITCHES & 2) != 0;

#include "tuner-weights.glsl"

layout(binding = 1) restrict readonly buffer Inputs { uvec4 inputs[]; };
layout(binding = 2) restrict writeonly buffer Output { float results[]; };
#ifdef ROUTED
// The number of tiles; each one's expert and number of columns; from `first_slot` on, each column's token and slot.
layout(binding = 4) restrict readonly buffer Tiles { uint tiles[]; };
#endif

layout(push_constant) uniform Call {
    uint rows, columns, k, weight_stride, input_stride, output_stride, matrix_values, batch_inputs, batch_outputs;
#ifdef ROUTED
    uint slots, tokens, token_routes, slot_inputs, experts, first_slot;
#else
    uint first_batch, batches, split_depth;
#endif
} call;

// Shared memory is counted in vectors of eight values. One more in each line keeps the lines on different banks.
const uint UNITS = DEPTH / 32, PIECES = DEPTH / 8, LINE = PIECES + 1, BUFFER = (ROWS + COLUMNS) * LINE;
const uint WEIGHT_LOADS = (ROWS * UNITS + THREADS - 1) / THREADS, INPUT_LOADS = (COLUMNS * PIECES + THREADS - 1) / THREADS;
const uint ROW_GROUPS = ROWS / WARP_ROWS, COLUMN_GROUPS = COLUMNS / WARP_COLUMNS;
const uint DOWN = WARP_ROWS / MATRIX_ROWS, ACROSS = WARP_COLUMNS / MATRIX_COLUMNS;
// The sums leave through it too, one matrix's columns for each subgroup at a time.
const uint LEAVING = COLUMN_GROUPS * MATRIX_COLUMNS, SUMS_LINE = ROWS / 4 + 1, SUMS = K_GROUPS * LEAVING * SUMS_LINE;
shared uvec4 tile[BUFFERS * BUFFER > SUMS ? BUFFERS * BUFFER : SUMS];

#define Weights coopmat<float16_t, gl_ScopeSubgroup, MATRIX_ROWS, MATRIX_DEPTH, gl_MatrixUseA>
#define Columns coopmat<float16_t, gl_ScopeSubgroup, MATRIX_DEPTH, MATRIX_COLUMNS, gl_MatrixUseB>
#define Sums    coopmat<float, gl_ScopeSubgroup, MATRIX_ROWS, MATRIX_COLUMNS, gl_MatrixUseAccumulator>

// Where a quarter of a unit lies in its line. Neighbouring threads write the same quarter, and to different banks.
uint spot_of(uint unit, uint quarter) {
    return 4 * unit + (quarter + unit / 2 * (8 / UNITS)) % 4;
}

// The first and third bytes as weights. A byte in the low bits of 1024 is a float16 without any conversion.
uint widened(uint bytes, f16vec2 scale, f16vec2 at_centre) {
#ifdef SIGNED_BYTES
    const uint flip = 0x80;
#else
    const uint flip = 0;
#endif
    precise const f16vec2 level = unpackFloat2x16((bytes & 0x00FF00FFu) ^ (0x6400u + flip) * 0x10001u) - f16vec2(1024 + flip + CENTRE);
    return packFloat2x16(fma(level, scale, at_centre));
}

uvec4[4] unpacked(Unit own) {
    uvec4 quarters[4];
    [[unroll]] for (uint quarter = 0; quarter < 4; ++quarter) {
        const uint    side  = quarter / 2;
        const uvec2   bytes = quarter % 2 == 0 ? own.bytes[side].xy : own.bytes[side].zw;
        const f16vec2 scale = f16vec2(own.scale[side]), centre = f16vec2(own.bias[side] + CENTRE * own.scale[side]);
        quarters[quarter] = uvec4(widened(bytes.x, scale, centre), widened(bytes.x >> 8, scale, centre),
                                  widened(bytes.y, scale, centre), widened(bytes.y >> 8, scale, centre));
    }
    return quarters;
}

void put_weights(uint start, uint load, uvec4 quarters[4]) {
    const uint thread = gl_LocalInvocationID.x, line = start + (thread + load * THREADS) / UNITS * LINE;
    [[unroll]] for (uint quarter = 0; quarter < 4; ++quarter) {
        tile[line + spot_of(thread % UNITS, quarter)] = quarters[quarter];
    }
}

void put_inputs(uint start, uint load, uvec4 eight) {
    const uint thread = gl_LocalInvocationID.x, piece = thread % PIECES;
    tile[start + (ROWS + (thread + load * THREADS) / PIECES) * LINE + spot_of(piece / 4, piece % 4)] = eight;
}

// Of each four values, the second and third change places, as the weights' have.
uvec4 interleaved(uvec4 eight) {
    return uvec4((eight.xz & 0xFFFFu) | (eight.yw << 16), (eight.xz >> 16) | (eight.yw & 0xFFFF0000u)).xzyw;
}

#ifdef ROUTED
uint offset_of(uint column, uint token_stride, uint slot_stride, uint slots) {
    const uint both = tiles[call.first_slot + column];
    return (both >> 16) * token_stride + (both & 0xFFFFu) % slots * slot_stride;
}
#    define input_of(column)  offset_of(column, call.batch_inputs, call.input_stride, call.slot_inputs)
#    define output_of(column) offset_of(column, call.batch_outputs, call.output_stride, 0x10000)
#else
#    define input_of(column)  ((column) * call.input_stride)
#    define output_of(column) ((column) * call.output_stride + split * call.batch_outputs)
#endif

void main() {
#ifdef ROUTED
    const uint number = gl_WorkGroupID.y + gl_NumWorkGroups.y * gl_WorkGroupID.z;
    if (number >= tiles[0]) {
        return;
    }
    const uint expert = tiles[1 + 2 * number], columns = tiles[2 + 2 * number], first_column = number * COLUMNS;
    const uint first_row = gl_WorkGroupID.x * ROWS, first_step = 0, end_step = call.k / DEPTH;
#else
    const uint row_tiles = (call.rows + ROWS - 1) / ROWS, split = gl_WorkGroupID.x / row_tiles;
    const uint expert = 0, first_column = gl_WorkGroupID.y * COLUMNS, columns = min(call.columns - first_column, COLUMNS);
    const uint first_row = gl_WorkGroupID.x % row_tiles * ROWS;
    const uint first_step = split * call.split_depth / DEPTH, end_step = min((split + 1) * call.split_depth, call.k) / DEPTH;
#endif
    const uint thread = gl_LocalInvocationID.x, unit = thread % UNITS, piece = thread % PIECES;
    const uint own_row = gl_SubgroupID % ROW_GROUPS * WARP_ROWS, column_group = gl_SubgroupID / ROW_GROUPS % COLUMN_GROUPS;
    const uint own_column = column_group * WARP_COLUMNS, k_group = gl_SubgroupID / (ROW_GROUPS * COLUMN_GROUPS);
    const bool loads_weights = ROWS * UNITS >= THREADS || thread < ROWS * UNITS;
    const bool loads_inputs  = COLUMNS * PIECES >= THREADS || thread < COLUMNS * PIECES;

    // Past an edge, the last row or column is read again. Those sums are dropped.
    uint blocks[WEIGHT_LOADS], vectors[INPUT_LOADS];
    [[unroll]] for (uint load = 0; load < WEIGHT_LOADS; ++load) {
        const uint row = min(first_row + (thread + load * THREADS) / UNITS, call.rows - 1);
        blocks[load]   = (expert * call.rows + row) * (call.k / (32 * BLOCK_UNITS));
    }
    Raw   raw[LOOK_AHEAD * WEIGHT_LOADS];
    uvec4 waiting[INPUT_LOADS];
#define fetch_weights(turn, step)                                                     \
    if (loads_weights && (step) < end_step) {                                         \
        [[unroll]] for (uint load = 0; load < WEIGHT_LOADS; ++load) {                 \
            raw[(turn) * WEIGHT_LOADS + load] = fetch(blocks[load], (step) * UNITS + unit); \
        }                                                                             \
    }
#define fetch_inputs(step)                                                            \
    if (loads_inputs && (step) < end_step) {                                          \
        const uint within = 2 * place_of((step) * UNITS + piece / 4, piece / 2 % 2) + piece % 2; \
        [[unroll]] for (uint load = 0; load < INPUT_LOADS; ++load) {                  \
            waiting[load] = inputs[vectors[load] + within];                           \
        }                                                                             \
    }
    [[unroll]] for (uint turn = 0; turn < LOOK_AHEAD; ++turn) {
        fetch_weights(turn, first_step + turn)
    }
    [[unroll]] for (uint load = 0; load < INPUT_LOADS; ++load) {
        vectors[load] = input_of(first_column + min((thread + load * THREADS) / PIECES, columns - 1)) / 8;
    }
    fetch_inputs(first_step)
    prepare_decoding();

    Sums sums[DOWN * ACROSS];
    [[unroll]] for (uint at = 0; at < DOWN * ACROSS; ++at) {
        sums[at] = Sums(0);
    }
    [[dont_unroll]] for (uint round_start = first_step; round_start < end_step; round_start += LOOK_AHEAD) {
        [[unroll]] for (uint turn = 0; turn < LOOK_AHEAD; ++turn) {
            const uint step = round_start + turn, start = step % BUFFERS * BUFFER;
            if (turn > 0 && step >= end_step) {
                continue;
            }
            if (UNPACK_AHEAD) {
                // With no barrier or branch in between, this can run beside the last step's products.
                uvec4 ready[WEIGHT_LOADS][4];
                [[unroll]] for (uint load = 0; load < WEIGHT_LOADS; ++load) {
                    ready[load] = unpacked(decoded(raw[turn * WEIGHT_LOADS + load], step * UNITS + unit));
                }
                [[unroll]] for (uint load = 0; load < INPUT_LOADS; ++load) {
                    waiting[load] = interleaved(waiting[load]);
                }
                if (BUFFERS == 1) {
                    barrier();
                }
                if (loads_weights) {
                    [[unroll]] for (uint load = 0; load < WEIGHT_LOADS; ++load) {
                        put_weights(start, load, ready[load]);
                    }
                }
            }
            if (loads_inputs) {
                [[unroll]] for (uint load = 0; load < INPUT_LOADS; ++load) {
                    put_inputs(start, load, UNPACK_AHEAD ? waiting[load] : interleaved(waiting[load]));
                }
            }
            if (loads_weights && !UNPACK_AHEAD) {
                [[unroll]] for (uint load = 0; load < WEIGHT_LOADS; ++load) {
                    put_weights(start, load, unpacked(decoded(raw[turn * WEIGHT_LOADS + load], step * UNITS + unit)));
                }
            }
            fetch_inputs(step + 1)
            fetch_weights(turn, step + LOOK_AHEAD)
            barrier();

            if (UNPACK_AHEAD || COLUMN_GROUPS == 1 || own_column < columns) {
                [[unroll]] for (uint along = 0; along < DEPTH / K_GROUPS; along += MATRIX_DEPTH) {
                    const uint from = start + (k_group * (DEPTH / K_GROUPS) + along) / 8;
                    Weights    weights[DOWN];
                    [[unroll]] for (uint down = 0; down < DOWN; ++down) {
                        coopMatLoad(weights[down], tile, from + (own_row + down * MATRIX_ROWS) * LINE, LINE, gl_CooperativeMatrixLayoutRowMajor);
                    }
                    [[unroll]] for (uint across = 0; across < ACROSS; ++across) {
                        Columns    some;
                        const uint line = ROWS + own_column + across * MATRIX_COLUMNS;
                        coopMatLoad(some, tile, from + line * LINE, LINE, gl_CooperativeMatrixLayoutColumnMajor);
                        [[unroll]] for (uint down = 0; down < DOWN; ++down) {
                            sums[across * DOWN + down] = coopMatMulAdd(weights[down], some, sums[across * DOWN + down]);
                        }
                    }
                }
            }
            if (BUFFERS == 1 && !UNPACK_AHEAD) {
                barrier();
            }
        }
    }

#ifndef ROUTED
    // A matrix's columns must start at multiples of 16 bytes.
    if (DIRECT_STORE && K_GROUPS == 1 && columns == COLUMNS && first_row + ROWS <= call.rows && call.output_stride % 4 == 0) {
        [[unroll]] for (uint at = 0; at < DOWN * ACROSS; ++at) {
            const uint row = first_row + own_row + at % DOWN * MATRIX_ROWS, column = first_column + own_column + at / DOWN * MATRIX_COLUMNS;
            coopMatStore(sums[at], results, output_of(column) + row, call.output_stride, gl_CooperativeMatrixLayoutColumnMajor);
        }
        return;
    }
#endif
    [[unroll]] for (uint across = 0; across < ACROSS; ++across) {
        barrier();
        [[unroll]] for (uint down = 0; down < DOWN; ++down) {
            const uint to = (k_group * LEAVING + column_group * MATRIX_COLUMNS) * SUMS_LINE + (own_row + down * MATRIX_ROWS) / 4;
            coopMatStore(sums[across * DOWN + down], tile, to, SUMS_LINE, gl_CooperativeMatrixLayoutColumnMajor);
        }
        barrier();
        for (uint at = thread; at < LEAVING * ROWS; at += THREADS) {
            const uint row = at % ROWS, line = at / ROWS;
            const uint column = line / MATRIX_COLUMNS * WARP_COLUMNS + across * MATRIX_COLUMNS + line % MATRIX_COLUMNS;
            if (column < columns && first_row + row < call.rows) {
                float sum = 0;
                [[unroll]] for (uint group = 0; group < K_GROUPS; ++group) {
                    sum += uintBitsToFloat(tile[(group * LEAVING + line) * SUMS_LINE + row / 4][row % 4]);
                }
                results[output_of(first_column + column) + first_row + row] = sum;
            }
        }
    }
}
