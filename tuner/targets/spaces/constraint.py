"""The constraints of a search space, which can run no code."""

import ast
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np
import simpleeval
from numpy.typing import NDArray

from tuner.support.errors import InputError

_MAX_CASES = 50_000
_MAX_LENGTH = 1000
_MAX_STEPS = 5_000_000
_FUNCTIONS = {"min": min, "max": max}
_SYNTAX = (
    *(ast.Expression, ast.Name, ast.Load, ast.Call, ast.IfExp, ast.BoolOp, ast.boolop, ast.Compare),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.UnaryOp, ast.Not, ast.USub),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod),
)


class Constraint:
    """Arithmetic and logic over named numbers, and nothing else."""

    def __init__(self, text: str, names: Iterable[str]) -> None:
        if len(text) > _MAX_LENGTH:
            raise ValueError(f"the constraint `{text[:40]}...` has over {_MAX_LENGTH:,} characters")
        try:
            tree = ast.parse(text.strip(), mode="eval")
        except (SyntaxError, RecursionError, MemoryError):
            raise ValueError(f"the constraint `{text}` is not an expression") from None
        if isinstance(tree.body, ast.Tuple):
            raise ValueError(f"the constraint `{text}` is several. Join them with `and`, or give each a line")
        for node in ast.walk(tree):
            if not (isinstance(node, _SYNTAX) or (isinstance(node, ast.Constant) and type(node.value) in (int, float))):
                raise ValueError(f"the constraint `{text}` may hold only numbers, arithmetic, comparisons, min and max")
        self.text = text
        self.names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - set(_FUNCTIONS)
        if strange := self.names - set(names):
            raise ValueError(f"the constraint `{text}` uses the unknown name {min(strange)}")
        self.steps = sum(isinstance(node, ast.expr) for node in ast.walk(tree))
        self._body = tree.body
        self._evaluator = simpleeval.SimpleEval(functions=dict(_FUNCTIONS))

    def holds(self, values: Mapping[str, int]) -> bool:
        self._evaluator.names = values
        try:
            return bool(self._evaluator.eval(self.text, self._body))
        except (ArithmeticError, TypeError, RecursionError, simpleeval.InvalidExpression) as error:
            raise InputError(f"The constraint `{self.text}` fails for {dict(values)}: {error}") from None

    def cases(self, parameters: Mapping[str, Sequence[int]]) -> int:
        return math.prod(len(values) for name, values in parameters.items() if name in self.names)


def tables(
    texts: Sequence[str], parameters: Mapping[str, Sequence[int]], facts: Mapping[str, int]
) -> list[NDArray[np.bool_]]:
    parsed = [Constraint(text, [*parameters, *facts]) for text in texts]
    for constraint in parsed:
        if constraint.cases(parameters) > _MAX_CASES:
            raise InputError(f"The constraint `{constraint.text}` spans over {_MAX_CASES:,} combinations. Split it.")
    if sum(constraint.cases(parameters) * constraint.steps for constraint in parsed) > _MAX_STEPS:
        raise InputError(f"The constraints take over {_MAX_STEPS:,} steps to check. Give the parameters fewer values.")
    return [
        _table(
            one.text,
            tuple((name, tuple(values if name in one.names else values[:1])) for name, values in parameters.items()),
            tuple((name, value) for name, value in facts.items() if name in one.names),
        )
        for one in parsed
    ]


@lru_cache(maxsize=4096)
def _table(
    text: str, parameters: tuple[tuple[str, tuple[int, ...]], ...], facts: tuple[tuple[str, int], ...]
) -> NDArray[np.bool_]:
    """Where it holds, with an axis for each parameter. Many problems agree in the few facts that one names."""
    named, known = dict(parameters), dict(facts)
    constraint = Constraint(text, [*named, *known])
    cases = (known | dict(zip(named, case, strict=True)) for case in itertools.product(*named.values()))
    return np.array(list(map(constraint.holds, cases))).reshape([*map(len, named.values())])
