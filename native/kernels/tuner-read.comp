// Reads a Q8_0 matrix and solves nothing. It is timed for the device's bandwidth.
#version 450

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint ROWS = 1;

layout(binding = 0) readonly buffer Weights { uvec4 weights[]; };
layout(binding = 2) writeonly buffer Output { uint results[]; };
layout(push_constant) uniform Shape { uint k; uint weight_stride; uint input_stride; uint rows; } shape;

void main() {
    const uint row_vectors = shape.k / 32 * 34 / 16;
    const uint first = ROWS * (gl_WorkGroupID.x + gl_NumWorkGroups.x * gl_WorkGroupID.z);
    const uint end = min(first + ROWS, shape.rows) * row_vectors;
    uvec4 seen = uvec4(0);
    for (uint at = first * row_vectors + gl_LocalInvocationID.x; at < end; at += gl_WorkGroupSize.x) {
        seen ^= weights[at];
    }
    // A store that may happen keeps the loads from being dropped.
    if (seen == uvec4(1, 2, 3, 4)) {
        results[0] = 0;
    }
}
