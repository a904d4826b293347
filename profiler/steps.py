"""The steps of the model among one device's dispatches, and how many tokens each has.

A matmul's name and grid depend on the kernel that was chosen, but a norm has a block for each row. So the tokens are
the blocks of the norms around a layer, and the outputs are the rows that are gathered ahead of the output matrix.
A tuned build may have no norms left, but its kernels for runs of small nodes have a line of blocks for each token.
"""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from profiler import kernels
from profiler.phases import Step
from profiler.trace import GRID

# The dispatches that matter are spelled as letters, so that patterns can find a graph's parts. The first that fits.
_LETTERS = (
    ("n", kernels.NORM, r"^(rms_)?norm_(mul_)?(partials_)?f32"),
    ("f", kernels.FUSED, ""),
    ("m", kernels.MMVQ, ""),
    ("m", kernels.MMQ, ""),
    ("m", kernels.BLAS, ""),
    ("p", kernels.ROPE, ""),
    ("s", kernels.ATTENTION, r"^soft_max_f32"),
    ("a", kernels.ATTENTION, r"flash|fattn|tuned_attention"),
    ("c", kernels.RECURRENT, r"^ssm_conv"),
    ("r", kernels.RECURRENT, ""),
    ("g", kernels.COPY, r"^k_get_rows_float|^get_rows_f32"),
    ("e", kernels.MOE, r"argsort|topk"),
)
# What mixes the tokens, once in each layer. The softmax of a router or a sampler is not between two matmuls.
_MIXER = re.compile(rb"a+|r+|(?<=m)s(?=m)")
# The outputs' rows are gathered ahead of a norm of as many rows, or between the last norm and the output matrix. A
# tuned build folds the first such norm into a matmul, so that the next follows the last layer's.
_CROP = re.compile(rb"(?:g|(?<=mg)gm+)(?P<norm>n)|(?<=n)g(?=m+(?:n|$))")
_OUTPUT = re.compile(rb"ng?m(?=g*n|m*np|m*f|$)")
# A layer that shares an earlier one's cache has only a query to project, and there is no output matrix ahead of it.
_QUERY_ALONE = re.compile(rb"gnmn?g?pm?")
_LEAVING = re.compile(rb"m[^nf]*[nf]")
_MOST_UNTOLD = 0.1
_SHAPES_OF_LAYERS = 4096


@dataclass(frozen=True)
class Found:
    steps: list[Step]
    begins: list[int]
    """Each step's first dispatch."""
    attending: list[int]
    """A dispatch of each layer that attends."""


@dataclass(frozen=True)
class _Between:
    """What lies between one mixer and the next."""

    leaving: int | None
    """The rows of the first norm after the earlier mixer's projection."""
    cropped: bool
    outputs: int | None
    goes_on: bool
    """Further layers run on the outputs alone, as in Gemma 4."""
    norms: dict[int, int]
    """Of the norms that may belong to the later mixer's step: by their rows, where that step would begin."""
    entering: int | None
    """The rows of the last of those that feeds a matmul."""


def signs(launches: pd.DataFrame, categories: pd.Series) -> np.ndarray:
    """For each launch its letter, or 0, and the rows that it works on, or 0."""
    functions = launches["name"].map(kernels.function)
    letters = np.array([_letter(*launch) for launch in zip(functions, categories, strict=True)])
    x, y, z = (launches[axis].to_numpy() for axis in GRID)
    # Vulkan's gather has its rows along y.
    on_vulkan = functions.str.startswith("get_rows_f32").to_numpy()
    x, y = np.where(on_vulkan, y, x), np.where(on_vulkan, x, y)
    # Such a norm is over the heads, and such a gather is for the experts.
    letters[(letters == ord("n")) & (~(x > 0) | (y > 1) | (z > 1))] = 0
    letters[(letters == ord("g")) & (z > 1)] = 0
    # A grid that is known only in total does not tell a gather's rows from their length.
    counted = (letters == ord("n")) | ((letters == ord("g")) & (y > 0))
    rows = np.where(letters == ord("f"), y, np.where(counted, x, 0))
    return np.column_stack([letters, np.nan_to_num(rows)]).astype(np.int64)


def find(launch: np.ndarray, signs: np.ndarray) -> Found:
    """`launch` has the number of each dispatch's launch, in order of time."""
    places = np.flatnonzero((signs[:, 0] > 0)[launch])
    letters, rows = signs[:, 0].astype(np.uint8)[launch[places]].tobytes(), signs[launch[places], 1]
    mixers = [mixer.span() for mixer in _MIXER.finditer(letters)]
    starts, stops = [0, *(end for _, end in mixers)], [*(start for start, _ in mixers), len(letters)]
    gaps = (_between(letters[a:b], rows[a:b].tobytes()) for a, b in zip(starts, stops, strict=True))
    steps, begins = _steps(zip(starts, itertools.pairwise(gaps), strict=False))
    # Such a model norms its rows in groups, which would pass for tokens in the other layers.
    if sum(step.layers for step in steps if not step.tokens) > _MOST_UNTOLD * len(mixers):
        return Found([], [], [])
    # Where the ends of generation's steps show, a step without one has had no outputs.
    if any(step.outputs and step.outputs == step.tokens for step in steps):
        for step in steps[:-1]:
            step.outputs = step.outputs or 0
    attending = [start for start, _ in mixers if letters[start] != ord("r")]
    return Found(steps, places[begins].tolist(), places[attending].tolist())


def _steps(layers: Iterable[tuple[int, tuple[_Between, _Between]]]) -> tuple[list[Step], list[int]]:
    """Each layer is the place of what lies ahead of its mixer, that, and what lies behind."""
    steps: list[Step] = []
    begins, step = [], None
    for start, (ahead, behind) in layers:
        entered = (step.outputs or step.tokens) if step else ahead.entering
        # The last layer of a prompt leaves with fewer rows than it has entered with. If it has no outputs, the next
        # norm is already another step's.
        narrows = bool(entered and behind.leaving and behind.leaving not in ahead.norms)
        tokens = behind.leaving if behind.leaving and not narrows else entered
        if not step or tokens != entered:
            begins.append(start + ahead.norms.get(tokens or 0, 0) if steps else 0)
            steps.append(step := Step(tokens))
        step.layers += 1
        if behind.cropped or narrows:
            step.outputs = behind.outputs if behind.cropped else 0
            step = step if behind.goes_on else None
    return steps, begins


def _letter(function: str, category: str) -> int:
    if re.search(kernels.HELPER, function) and category in kernels.MATMULS:
        return 0
    return next((ord(letter) for letter, of, name in _LETTERS if of == category and re.search(name, function)), 0)


@lru_cache(maxsize=_SHAPES_OF_LAYERS)
def _between(letters: bytes, packed_rows: bytes) -> _Between:
    rows = np.frombuffer(packed_rows, np.int64).tolist()
    leaving = found.end() - 1 if (found := _LEAVING.search(letters)) else -1
    crop = next((crop for crop in _CROP.finditer(letters) if _fits(crop, rows)), None)
    output = _OUTPUT.search(letters, max(crop.start() - 1, 0)) if crop else None
    goes_on = bool(crop and _QUERY_ALONE.fullmatch(letters, crop.start()))
    after = output.end() if output and not goes_on else crop.start() if crop else 0
    later = [at for at in range(after, len(letters)) if letters[at] in b"nf"]
    feeding = [at for at in later if letters.startswith((b"nm", b"ngm", b"fm"), at)]
    norms = {rows[at]: at for at in reversed(later)}
    if output and later:
        norms[rows[later[0]]] = after
    elif crop and feeding:
        norms[rows[feeding[-1]]] = feeding[-1]
    return _Between(
        leaving=rows[leaving] if leaving >= 0 else None,
        cropped=bool(crop),
        outputs=(rows[crop.end() - 1] or None) if crop else None,
        goes_on=goes_on,
        norms=norms,
        entering=rows[feeding[-1]] if feeding else None,
    )


def _fits(crop: re.Match[bytes], rows: list[int]) -> bool:
    """Other gathers fetch a recurrent layer's states."""
    return not crop["norm"] or rows[crop.start()] in (0, rows[crop.start("norm")])
