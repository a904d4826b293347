"""The problems whose weights tuner-unpack.cuh can hand to the matrix cores."""

import math

from tuner.core.ops.matmul.problem import Matmul

UNIT_VALUES = 256
# Each type, with the alignment of its units.
ALIGNMENTS = {
    **dict.fromkeys(("q4_K", "q5_K", "f16", "bf16", "f8_e4m3"), 16),
    "iq4_xs": 8,
    **dict.fromkeys(("q4_0", "q5_0", "q8_0", "iq4_nl"), 4),
    **dict.fromkeys(("q6_K", "mxfp4"), 2),
}
_RUN_VALUES, _MOST_EXPERTS = 64, 1024


def padded_row_bytes(packed_bytes: int, problem: Matmul) -> int:
    """What a row of so many takes in shared memory. It mirrors the function of this name in tuner-copies.cuh."""
    alignment = min(ALIGNMENTS[name] for name in problem.types)
    return 16 * (math.ceil((packed_bytes + 16 - alignment) / 16) | 1)


def serves(problem: Matmul) -> bool:
    return ALIGNMENTS.keys() >= {*problem.types} and problem.k % _RUN_VALUES == 0 and problem.experts <= _MOST_EXPERTS
