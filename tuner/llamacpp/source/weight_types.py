"""ggml's types and their sizes, from its source, so that nothing need be built to know them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from simpleeval import InvalidExpression, simple_eval

_C_BYTES = {"float": 4, "double": 8} | {f"{u}int{bits}_t": bits // 8 for u in ("", "u") for bits in (8, 16, 32, 64)}


@dataclass(frozen=True)
class Block:
    values: int
    bytes: int

    def bytes_of(self, values: int) -> int:
        return -(-values // self.values) * self.bytes


@dataclass(frozen=True)
class GgmlType:
    id: int
    name: str
    enum: str
    quantized: bool
    block: Block | None
    """None where the source does not spell it out."""
    struct: str | None
    """The C name of a block."""


@dataclass(frozen=True)
class WeightType:
    """A quantized type that the tree's mmvq serves. The strings are C++ names in that tree."""

    enum: str
    block: str
    vec_dot: str
    vdr: str
    block_size: int
    calls_per_block: int
    """How many vec_dot calls it takes to read one block."""


class _Constants:
    """Those of some C code: its macros, and the sizes that its static_asserts state."""

    def __init__(self, code: str) -> None:
        self._macros = dict(re.findall(r"^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+(\S.*?)\s*$", code, re.MULTILINE))
        self._sizes = {name: str(size) for name, size in _C_BYTES.items()}
        for scalar, name in re.findall(r"typedef\s+(?:struct\s*\{\s*)?(\w+)\s+(?:\w+;\s*\}\s*)?(\w+);", code):
            if scalar in _C_BYTES:
                self._sizes[name] = self._sizes[scalar]
        self._sizes |= re.findall(r"(?:static|_Static)_assert\(\s*sizeof\((\w+)\)\s*==([^,;]+)(?:,|\)\s*;)", code)

    def positive(self, expression: str) -> int | None:
        """None if it is not, or cannot be worked out."""
        try:
            value = int(simple_eval(f"({self._expanded(expression).replace('/', '//')})"))
        except (KeyError, SyntaxError, TypeError, ArithmeticError, RecursionError, InvalidExpression):
            return None
        return value if value > 0 else None

    def _expanded(self, expression: str) -> str:
        """As the preprocessor does it: a macro gets no brackets that it does not have."""

        def meaning(name: re.Match[str]) -> str:
            return f"({self._expanded(self._sizes[name[1]])})" if name[1] else self._expanded(self._macros[name[0]])

        return re.sub(r"sizeof\s*\((\w+)\)|\b[A-Za-z_]\w*", meaning, expression)


def parse(ggml_c: str) -> dict[str, GgmlType]:
    """By name, from ggml.c with its headers. A block's bytes are those of the static_assert that follows its struct."""
    code = _bare(ggml_c)
    constants = _Constants(code)
    ids = dict(re.findall(r"^\s*(GGML_TYPE_\w+)\s*=\s*(\d+)", code, re.MULTILINE))
    types = {}
    for enum, body in re.findall(r"\[(GGML_TYPE_\w+)\]\s*=\s*\{([^{}]*)\}", code):
        fields = {name: value.strip() for name, value in re.findall(r"\.(\w+)\s*=([^,]+)", body)}
        if enum in ids and (name := re.fullmatch(r'"(\w+)"', fields.get("type_name", ""))):
            values, size = (constants.positive(fields.get(field, "0")) for field in ("blck_size", "type_size"))
            block = Block(values, size) if values and size else None
            struct = re.fullmatch(r"sizeof\s*\((\w+)\)", fields.get("type_size", ""))
            quantized = fields.get("is_quantized") == "true"
            types[name[1]] = GgmlType(int(ids[enum]), name[1], enum, quantized, block, struct[1] if struct else None)
    return types


def parse_mmvq(types: Iterable[GgmlType], mmvq_cu: str, headers: str) -> dict[str, WeightType]:
    """By name, the types in mmvq.cu's switch that a kernel can serve if it includes only `headers`."""
    code, switches = _bare(headers), _bare(mmvq_cu)
    constants, declared = _Constants(code), set(re.findall(r"\w+", code))
    kinds, vdrs = {kind.enum: kind for kind in types}, _returned(switches, "get_vdr_mmvq")
    traits = dict(re.findall(r"struct\s+ggml_cuda_type_traits<(\w+)>\s*\{([^}]*)", code))
    served = {}
    for enum, vec_dot in _returned(switches, "get_vec_dot_q_cuda").items():
        fields, vdr = dict(re.findall(r"(\w+)\s*=([^;]+);", traits.get(enum, ""))), vdrs.get(enum, "1")
        values = constants.positive(fields.get("qk", "0"))
        calls = constants.positive(f"({fields.get('qi', '0')}) / ({vdr})")
        if (kind := kinds.get(enum)) and kind.struct and values and calls and vec_dot.partition("<")[0] in declared:
            served[kind.name] = WeightType(enum, kind.struct, vec_dot, vdr, values, calls)
    return served


def _returned(code: str, function: str) -> dict[str, str]:
    """What a function that switches on a type returns for each."""
    body = re.search(rf"\b{function}\([^(){{}};]*\)\s*\{{(.*?)^\}}", code, re.DOTALL | re.MULTILINE)
    cases = re.findall(r"((?:case\s+\w+\s*:\s*)+)return\s+([^;]+);", body[1] if body else "")
    return {enum: result.strip() for labels, result in cases for enum in re.findall(r"GGML_TYPE_\w+", labels)}


def _bare(code: str) -> str:
    """Without comments and continued lines."""
    joined = re.sub(r"\\\r?\n", "", code)
    return re.sub(r'("(?:[^"\\\n]|\\.)*")|//.*|/\*[\s\S]*?\*/', lambda found: found[1] or " ", joined)
