"""Which type each matrix has."""

from collections.abc import Callable, Container

from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as Type

Mix = Callable[[str, int, int], Type]
"""The type of a matrix, from its role, its place among those of that role, and their number."""

_SMALLER_BLOCKS = {Type.Q4_K: Type.Q5_0, Type.Q6_K: Type.Q8_0}


def medium(usual: Type, **others: Type) -> Mix:
    """The quantizer's own rule for Q4_K_M and Q5_K_M, but for the roles given."""

    def mix(role: str, layer: int, layers: int) -> Type:
        eighth = layers // 8
        more_bits = layer < eighth or layer >= 7 * layers // 8 or (layer - eighth) % 3 == 2
        raised = role == "output" or (role in ("attn_v", "ffn_down") and more_bits)
        return others.get(role, Type.Q6_K if raised else usual)

    return mix


def by_role(usual: Type, **others: Type) -> Mix:
    return lambda role, layer, layers: others.get(role, usual)


def with_q6_k(mix: Mix, **chosen: Container[int]) -> Mix:
    """Each role given has Q6_K in these layers."""
    return lambda role, layer, layers: Type.Q6_K if layer in chosen.get(role, ()) else mix(role, layer, layers)


def fitting(kind: Type, k: int) -> Type:
    """What the quantizer falls back to where a row is no whole number of blocks."""
    return _SMALLER_BLOCKS[kind] if k % GGML_QUANT_SIZES[kind][0] else kind
