"""The user's model in the worker process: stepped through a passage of text, for its logits or its speed."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.problem import LARGEST_DECODING_BATCH
from tuner.llamacpp.placement import Placement

Routes = Mapping[str, Sequence[int]]
"""For each router of an expert model, the experts of one token after another."""

_PASSAGE = Path(__file__).with_name("passage.txt")
_MOST_ROWS = 512
_PROMPT_COLUMNS = 8192


@dataclass(frozen=True)
class Reading:
    """Which logits to take: of how many tokens, sent how many at a time."""

    tokens: int
    batch: int
    whole_rows: bool
    """If not, a sample of the vocabulary. That will do where the last matmul is stock's."""
    in_slots: bool = False
    """Whether a batch is shared out among sequences, as a step of its size is. Otherwise all are one."""


@dataclass(frozen=True)
class Output:
    logits: NDArray[np.float32]
    """A row for each token."""
    routes: Routes
    """Empty unless the routers were watched."""


class Model:
    def __init__(self, native: Any, placement: Placement) -> None:
        self._native, self._placement, self._watched = native, placement, False
        self._text = np.array(native.tokenize(_PASSAGE.read_text("utf-8")))
        self._depth, self._sequences, self._held = 0, 1, 0
        self._may_have_routers = True

    def room(self, batch: int) -> int:
        """The tokens that each sequence of such a step can hold."""
        return int(self._native.room(self._placement.sequences(batch) or 1))

    def caches(self) -> dict[str, int]:
        self._depth = self._held = 0
        return dict(self._native.caches())

    def begin(self, batch: int, depth: int, exactly: bool = False, watched: bool = False) -> None:
        """Leaves `depth` tokens in each sequence of such a step. Unless `exactly`, a quarter more will do."""
        # To begin or end watching takes a new context.
        self._native.watch_routers(watched := watched and self._may_have_routers)
        self._native.impose_routes({})
        wanted = depth, self._placement.sequences(batch) or 1, watched
        same = depth and wanted == (self._depth, self._sequences, self._watched)
        self._depth, self._sequences, self._watched = wanted
        if not (same and (self._rewound() or (not exactly and self._held <= depth * 5 // 4))):
            self._fill()

    def steps(self, count: int, batch: int) -> NDArray[np.int64]:
        """Their tokens. A trained model shows its outliers and its routing only on text."""
        return self._tokens(count * batch).reshape(count, batch)

    def step(self, tokens: NDArray[np.int64]) -> float:
        """Seconds. As in llama.cpp's benchmarks, slots go on with their sequences, and each prompt starts anew."""
        count = len(tokens)
        slots, longest = self._placement.sequences(count), -(-count // self._sequences)
        if not slots and self._depth:
            self._rewound()
        if not (slots or self._depth) or self._held + longest > self.room(count):
            self._fill()
        self._held += longest
        wanted = [int(slots > 0 or count <= LARGEST_DECODING_BATCH)] * (count - 1) + [1]
        return float(self._native.decode(tokens.tolist(), self._placement.owners(count), wanted))

    def _rewound(self) -> bool:
        if self._native.rewind(self._depth):
            self._held = self._depth
        return self._held == self._depth

    def _fill(self) -> None:
        self._native.forget()
        self._held, tokens, piece = self._depth, self._tokens(self._depth).tolist(), self._placement.largest_batch
        for sequence, first in itertools.product(range(self._sequences), range(0, self._depth, piece)):
            own = tokens[first : first + piece]
            self._native.decode(own, [sequence] * len(own), [0] * (len(own) - 1) + [1])
        if self._depth:
            self._native.mark(self._sequences)

    def read(self, reading: Reading, routes: Routes | None) -> Output:
        """At the same positions of the same tokens, whatever the batch size."""
        self._native.impose_routes(routes or {})
        self._held += reading.tokens
        tokens, wanted = self._tokens(reading.tokens), np.zeros(reading.tokens, np.int8)
        wanted[np.linspace(0, reading.tokens - 1, _MOST_ROWS).round().astype(int)] = 1
        stride = 1 if reading.whole_rows else max(self._native.vocabulary() // _PROMPT_COLUMNS, 1)
        rows = []
        for first in range(0, reading.tokens, reading.batch):
            flags = wanted[first : first + reading.batch]
            owners = self._placement.owners(len(flags)) if reading.in_slots else [0] * len(flags)
            self._native.decode(tokens[first : first + reading.batch].tolist(), owners, flags.tolist())
            rows += [self._native.logits(int(token))[::stride].copy() for token in np.flatnonzero(flags)]
        taken = self._native.routes()
        if self._watched:
            self._may_have_routers = bool(taken)
        return Output(np.stack(rows), taken)

    def _tokens(self, count: int) -> NDArray[np.int64]:
        if len(self._text):
            return np.resize(self._text, count)
        return np.random.default_rng(0).integers(self._native.vocabulary(), size=count)
