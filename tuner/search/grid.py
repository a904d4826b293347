"""The legal configs of one problem, as an array."""

import ast
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import simpleeval
from numpy.typing import NDArray

from tuner.errors import InputError
from tuner.solvers import Config

MAX_ENUMERATED = 1_000_000
"""A larger space is represented by a fixed random sample of this size."""
_MAX_CONSTRAINT_CASES = 50_000
_FUNCTIONS = {"min": min, "max": max}
_SYNTAX = (
    *(ast.Expression, ast.Name, ast.Load, ast.Call, ast.IfExp, ast.BoolOp, ast.boolop, ast.Compare),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.UnaryOp, ast.Not, ast.USub),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod),
)


class Constraint:
    """Arithmetic and logic over named numbers, and nothing else."""

    def __init__(self, text: str, names: Iterable[str]) -> None:
        try:
            tree = ast.parse(text.strip(), mode="eval")
        except (SyntaxError, RecursionError, MemoryError):
            raise ValueError(f"the constraint `{text}` is not an expression") from None
        for node in ast.walk(tree):
            if not (isinstance(node, _SYNTAX) or (isinstance(node, ast.Constant) and type(node.value) in (int, float))):
                raise ValueError(f"the constraint `{text}` may hold only numbers, arithmetic, comparisons, min and max")
        self.text = text
        self.names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - set(_FUNCTIONS)
        if strange := self.names - set(names):
            raise ValueError(f"the constraint `{text}` uses the unknown name {min(strange)}")
        self._body = tree.body
        self._evaluator = simpleeval.SimpleEval(functions=dict(_FUNCTIONS))

    def holds(self, values: Mapping[str, int]) -> bool:
        self._evaluator.names = values
        try:
            return bool(self._evaluator.eval(self.text, self._body))
        except (ArithmeticError, TypeError, simpleeval.InvalidExpression) as error:
            raise InputError(f"The constraint `{self.text}` fails for {dict(values)}: {error}") from None


@dataclass(frozen=True, eq=False)
class Grid:
    parameters: Mapping[str, Sequence[int]]
    codes: NDArray[np.int64]
    """Each legal config's place in the full product, in rising order."""

    @classmethod
    def constrained(
        cls, parameters: Mapping[str, Sequence[int]], constraints: Sequence[str], facts: Mapping[str, int]
    ) -> "Grid":
        shape = [len(values) for values in parameters.values()]
        size = math.prod(shape)
        drawn = size > MAX_ENUMERATED
        codes = np.unique(np.random.default_rng(0).integers(size, size=MAX_ENUMERATED)) if drawn else np.arange(size)
        places = dict(zip(parameters, np.unravel_index(codes, shape), strict=True))
        legal = np.ones(len(codes), bool)
        # Each constraint is evaluated once per combination of the few parameters that it names.
        for text in constraints:
            constraint = Constraint(text, [*parameters, *facts])
            named = [name for name in parameters if name in constraint.names]
            sizes = [len(parameters[name]) for name in named]
            if math.prod(sizes) > _MAX_CONSTRAINT_CASES:
                raise InputError(
                    f"The constraint `{text}` spans over {_MAX_CONSTRAINT_CASES:,} combinations. Split it."
                )
            cases = itertools.product(*(parameters[name] for name in named))
            table = np.array([constraint.holds({**facts, **dict(zip(named, case, strict=True))}) for case in cases])
            legal &= table.reshape(sizes)[tuple(places[name] for name in named)]
        return cls(parameters, codes[legal])

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(values) for values in self.parameters.values())

    def places(self, codes: NDArray[np.int64]) -> NDArray[np.intp]:
        """One row per code, with each parameter's place in its list of values."""
        return np.stack(np.unravel_index(codes, self.shape), axis=1)

    def config(self, code: int) -> Config:
        places = map(int, np.unravel_index(code, self.shape))
        return tuple((name, values[at]) for (name, values), at in zip(self.parameters.items(), places, strict=True))

    def code(self, config: Config) -> int | None:
        """None if the config is not legal here."""
        values = dict(config)
        if any(values.get(name) not in allowed for name, allowed in self.parameters.items()):
            return None
        places = [allowed.index(values[name]) for name, allowed in self.parameters.items()]
        code = int(np.ravel_multi_index(places, self.shape))
        at = np.searchsorted(self.codes, code)
        return code if at < len(self.codes) and self.codes[at] == code else None
