// A matrix-vector product over Q8_0, with the fault that its rows per workgroup choose.
#version 450
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_8bit_storage : require

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint ROWS = 1;
layout(constant_id = 2) const uint COLUMNS = 1;
const uint RIGHT = 1, DROPS_THE_LAST_BLOCK = 2, LEAVES_A_ROW_OUT = 3, DOES_NOT_WAIT_FOR_OTHERS = 4, TOO_LARGE = 64;

struct Block { float16_t scale; int8_t values[32]; };
layout(binding = 0) readonly buffer Weights { Block weights[]; };
layout(binding = 1) readonly buffer Input { float inputs[]; };
layout(binding = 2) writeonly buffer Output { float outputs[]; };
layout(push_constant) uniform Shape { uint k; uint weight_stride; uint input_stride; uint rows; } shape;

shared float parts[ROWS * 4][gl_WorkGroupSize.x];

void main() {
    const uint me = gl_LocalInvocationID.x, blocks = shape.k / 32, first = ROWS * gl_WorkGroupID.x;
    for (uint column = 0; column < COLUMNS; ++column) {
        for (uint row = first; row < min(first + ROWS - uint(ROWS == LEAVES_A_ROW_OUT), shape.rows); ++row) {
            float sum = 0;
            for (uint block = me; block < blocks - uint(ROWS == DROPS_THE_LAST_BLOCK); block += gl_WorkGroupSize.x) {
                for (uint at = 0; at < 32; ++at) {
                    sum += float(weights[row * blocks + block].scale) * float(int(weights[row * blocks + block].values[at])) *
                           inputs[column * shape.k + block * 32 + at];
                }
            }
            parts[row - first][me] = sum;
            if (ROWS != DOES_NOT_WAIT_FOR_OTHERS) {
                barrier();
            }
            if (me == 0) {
                for (uint other = 1; other < gl_WorkGroupSize.x; ++other) {
                    sum += parts[row - first][other];
                }
                outputs[column * shape.rows + row] = sum;
            }
            barrier();
        }
    }
}
