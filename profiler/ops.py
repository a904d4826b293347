"""What one of ggml's ops does, from its name. Logs of ops, not of kernels, have these."""

import re

OP = "op"
"""The `kind` of such a dispatch."""
_FIRST_WORDS = re.compile(r"(?:[A-Z][A-Z0-9_]*(?: |\b))+")
_FLOATS = re.compile(r"(?:type_a=| )b?f(?:16|32)\b")
_COLUMNS = re.compile(r"\bn=(\d{1,9})")
# llama.cpp's MMVQ_MAX_BATCH_SIZE.
_MOST_FOR_A_VECTOR = 8
# The kernel that does the same in CUDA, where the op's own name does not tell.
_KERNELS = (
    (r"TOPK_MOE|ADD_ID|ARGSORT", "topk_moe"),
    (r"SOLVE_TRI|CUMSUM|\bTRI\b", "solve_tri"),
    (r"\b(CONT|CPY|DUP|SET|PAD|FILL|REPEAT)\b", "cpy"),
    (r"\b(ADD|SUB|MUL|DIV|SQRT?|SCALE|EXP|NEG|TANH|SIGMOID|SOFTPLUS|ACC)\b", "bin_bcast"),
)


def as_kernel(name: str) -> str:
    """The name of a kernel of the same category. A fused op has its own name first, then that of its first op."""
    words = found[0] if (found := _FIRST_WORDS.match(name)) else ""
    if "MUL_MAT" in words:
        if _FLOATS.search(name.partition("type_b")[0]):
            return "mul_mat_f"
        # Only Vulkan's log tells which it took.
        columns = _COLUMNS.search(name) if "type_a=" in name else None
        few = int(columns[1]) <= _MOST_FOR_A_VECTOR if columns else "_VEC" in words
        return "mul_mat_vec_q" if few else "mul_mat_q"
    return next((kernel for pattern, kernel in _KERNELS if re.search(pattern, words)), words.strip())


def without_parentheses(name: str) -> str:
    """Those of a kernel's name hold its arguments, and are dropped. An op's hold its shape."""
    return name.replace("(", "[").replace(")", "]")
