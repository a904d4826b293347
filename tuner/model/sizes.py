"""The sizes of a problem's weights, where no llama.cpp is loaded to ask."""

import gguf

from tuner.problem import Problem

_BLOCKS = {kind.name: sizes for kind, sizes in gguf.GGML_QUANT_SIZES.items()}
# A type that the gguf package does not know counts with the largest block and 8.5 bits, which can only round up.
_UNKNOWN = gguf.QK_K, gguf.QK_K * 17 // 16


def block_values(problem: Problem) -> int:
    return _BLOCKS.get(problem.type.upper(), _UNKNOWN)[0]


def row_bytes(problem: Problem) -> int:
    values, size = _BLOCKS.get(problem.type.upper(), _UNKNOWN)
    return -(-problem.k // values) * size
