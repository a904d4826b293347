#!/usr/bin/env bash
# Compiles only those of llama.cpp's 1,700 shaders that a test runs. In the place of the others it gives an empty one.
sdk=$(dirname "$0")/..
for word; do
    [ "$previous" = -o ] && output=$word
    [ "$previous" = -MF ] && dependencies=$word
    previous=$word
done
# lavapipe takes minutes over an unrolled shader. It also ends a workgroup early if its subgroups, each of which runs in
# step anyway, pass different numbers of their own barriers.
defines=(-Dunroll=dont_unroll '-DcontrolBarrier(among,scope,storage,order)=memoryBarrier(scope,storage,order)')
case $(basename "$output" .spv) in
    matmul_id_subgroup_quant_*_f16acc_cm1) exec "$sdk/real/bin/glslc" "${defines[@]}" "$@" ;;
    *_cm2* | *_dot2* | *_fp32* | *_ocp* | *_iq1* | *_tq[12]* | *_nvfp4* | mul_mat_vec_*_f16_f32* | matmul_id_*f16acc*) ;;
    '' | - | words | *_q4_k_*) exec "$sdk/real/bin/glslc" "${defines[@]}" "$@" ;;
    mul* | matmul* | flash_attn_f32_f16* | fa_* | rms_norm* | rope* | add* | swiglu* | [gs]et_rows_f* | *cpy_f* | \
        quantize* | dequant_*_transpose | split_k* | count_experts* | soft_max* | scale* | \
        topk_moe* | argsort* | sum_rows* | div_f32* | clamp* | \
        gated_delta_net* | ssm_conv* | l2_norm* | concat* | sigmoid* | softplus* | silu*)
        # The optimiser would take most of the time.
        for word; do [ "$word" = -O ] || kept+=("$word"); done
        exec "$sdk/real/bin/glslc" "${defines[@]}" "${kept[@]}" ;;
esac
[ -z "$dependencies" ] || echo "$output: $0" >"$dependencies"
exec cp "$sdk/nothing.spv" "$output"
