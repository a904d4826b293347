"""What a kernel does, from its name."""

import re
from functools import cache

from profiler import ops

MMVQ, MMQ, BLAS, ATTENTION, MOE, ROPE, NORM = "MMVQ", "MMQ", "BLAS", "attention", "MoE", "RoPE", "norm"
QUANTIZE, ELEMENT_WISE, COPY, RECURRENT, OTHER = "quantize", "element-wise", "copy", "recurrent", "other"
FUSED = "fused"
CATEGORIES = (MMVQ, MMQ, BLAS, ATTENTION, MOE, ROPE, NORM, QUANTIZE, ELEMENT_WISE, COPY, RECURRENT, FUSED, OTHER)
MATMULS = (MMVQ, MMQ, BLAS)

# The first that matches wins. A matmul's helpers count with it, so that a solver gains nothing by moving work there.
_RULES = (
    (MMVQ, r"(^|::|tuned_)mul_mat_vec_q(?![a-z])|mul_mat_vec_q\d|dequantize_mul_mat_vec|\btuner::join_splits"),
    (MMQ, r"(^|::)mul_mat_q(?![a-z])|\btuner::(tuned_mul_mat_mma|convert_columns|join_parts)"),
    (MMQ, r"\btuner::(tuned_mul_mat_int8|quantize_columns)"),
    (FUSED, r"\btuned_nodes"),
    # Vulkan's pipelines.
    (BLAS, r"^(tuned_)?(matmul|mul_mat_vec)_(id_)?(subgroup_)?b?f(16|32)(_|$)|^mul_mat_vec_(nc|p021)_"),
    (MMVQ, r"^(tuned_)?mul_mat_vec_(id_)?([it]?q\d|(mx|nv)fp4|own$)"),
    (MMQ, r"^(tuned_)?matmul_(id_)?(subgroup_)?(quant|[it]?q\d|(mx|nv)fp4|own$)"),
    (MMQ, r"^split_k_reduce|^matmul_stream_k_fixup|^count_experts"),
    (ATTENTION, r"^fa_"),
    (ELEMENT_WISE, r"^(multi_)?(add|sub|mul|div|sigmoid|softplus|exp|sqr|tanh)_(f32|f16|rms|\d)"),
    (RECURRENT, r"gated_delta_net|gated_linear_attn|^gdn_|^ssm_|^rwkv_wkv|^solve_tri|^tri_kernel|^cumsum"),
    (ATTENTION, r"flash|fattn|attn|attention|fmha|soft_?max|lightning_indexer|find_mask_ends"),
    (ROPE, r"(^|_|::)rope|rotary"),
    (BLAS, r"\btuner::(dequantize_blocks|narrow_input|rescale_(in|out)put)|^dequantize_block|^k_compute_batched_ptrs"),
    (
        BLAS,
        r"^mul_mat_(vec_)?f|^mul_mat_vec$|^cijk_|^nvjet|^cutlass|cublas|rocblas|xmma|^(?!conv).*gem[mv]|splitkreduce",
    ),
    (MOE, r"moe|^mm_ids_helper|^mmq_ids_helper|^add_id|argsort|^k_copy_(src1_to|dst_from)_contiguous"),
    (NORM, r"norm(?!al)"),
    (QUANTIZE, r"(^|::)quantize|^fp8_amax|\btuner::normalize_input"),
    (COPY, r"^cpy|copy|memcpy|memset|fillbuffer|^fill_kernel|^convert_unary|[gs]et_rows|^concat|^pad_"),
    (ELEMENT_WISE, r"bin_bcast|unary|elementwise|glu|gelu|silu|relu|xielu|clamp|softcap|^(scale|acc)_f|finish_sums"),
)
HELPER = r"\btuner::(?!tuned_)|_fixup|^dequantize_block|batched_ptrs|splitKreduce|^split_k_reduce|^count_experts"
"""The functions that only prepare or finish a matmul."""
_DECORATION = re.compile(
    r"\s*\[clone \.kd\]$|\.kd$|^void |\(anonymous namespace\)::|<unnamed>::|^(std::)?enable_if<.*?>::type "
)
# How each tool prints a template's arguments: nsys has `(int)1, (bool)0` where a demangler has `1, false`.
_SPELLINGS = {r"\(bool\)0": "false", r"\(bool\)1": "true", r"\((unsigned )?(int|long)\)": "", r"\(ggml_type\)": ""}


@cache
def short(name: str) -> str:
    """Without the arguments, and the same whichever tool printed it."""
    plain = _DECORATION.sub("", _DECORATION.sub("", " ".join(name.split())))
    for pattern, spelling in _SPELLINGS.items():
        plain = re.sub(pattern, spelling, plain)
    depth = 0
    for at, character in enumerate(plain):
        depth += (character in "<[") - (character in ">]")
        if character == "(" and depth == 0 and at:
            return plain[:at].rstrip()
    return plain


@cache
def identity(name: str) -> str:
    """For finding one tool's kernel in another's file. ncu may leave out namespaces, and print `1` for `true`."""
    return re.sub(r"\w+::|\s", "", re.sub(r"\bfalse\b", "0", re.sub(r"\btrue\b", "1", short(name))))


@cache
def function(name: str) -> str:
    """The name alone, with its namespaces. A mangled name has each part after its length."""
    if not (mangled := re.match(r"_Z(N?)L?", name)):
        return short(name).partition("<")[0]
    parts: list[str] = []
    rest = name[mangled.end() :]
    while (length := re.match(r"L?(\d{1,4})", rest)) and (mangled[1] or not parts):
        end = length.end() + int(length[1])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(parts)


@cache
def category(name: str, kind: str = "kernel") -> str:
    if kind == ops.OP:
        return category(ops.as_kernel(name))
    if kind != "kernel":
        return COPY
    called = function(name).lower()
    # Without its namespaces, as ncu prints it, only the arguments tell that a `kernel` is cuBLAS's.
    unmatched = BLAS if "cublasGem" in name else OTHER
    return next((found for found, pattern in _RULES if re.search(pattern, called)), unmatched)
