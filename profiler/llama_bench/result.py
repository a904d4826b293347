"""One test of llama-bench's, whichever form it was printed in."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import pandas as pd
import pydantic

from profiler import cells
from profiler.files import Fault
from profiler.notation import Notation, readings

_NO_SETTING = re.compile(r"build_.*|test_time|(avg|stddev|samples)_.s|n_(prompt|gen|depth)|model_.*|")
# Releases of llama.cpp count a model's smallest tensors differently.
_SAME_AMOUNT = 0.001
_Positive = Annotated[float, pydantic.Field(gt=0, lt=1e15)]
_Fields = TypeVar("_Fields", bound=pydantic.BaseModel)


@dataclass(frozen=True)
class Amount:
    value: float
    rounding: float = 0
    """How far the true value may be off."""

    def differs(self, other: "Amount") -> bool:
        return abs(self.value - other.value) > max(self.rounding, other.rounding, _SAME_AMOUNT * self.value)


@dataclass(frozen=True)
class Model:
    label: str
    """Different models share one, and upstream changes them."""
    size: Amount | None
    parameters: Amount | None
    path: str | None
    """Markdown does not tell."""


@dataclass(frozen=True)
class Result:
    model: Model
    test: str
    """As llama-bench names it."""
    settings: Mapping[str, str]
    mean: float
    deviation: float
    """Tokens per second, or an op's runs."""
    repetitions: int | None
    """Only JSON tells."""
    build: str | None
    table: int | None
    """The line of its Markdown table's header. Such a table leaves out the settings that have their defaults."""


class _Row(pydantic.BaseModel, allow_inf_nan=False, coerce_numbers_to_str=True, protected_namespaces=()):
    model_type: str
    model_filename: str | None = None
    model_size: _Positive | Amount | None = None
    model_n_params: _Positive | Amount | None = None
    build_commit: str | None = None
    n_prompt: pydantic.NonNegativeInt
    n_gen: pydantic.NonNegativeInt
    n_depth: pydantic.NonNegativeInt = 0
    avg_ts: _Positive
    stddev_ts: Annotated[float, pydantic.Field(ge=0, lt=1e15)]
    samples_ts: list[pydantic.PositiveFloat] = []


def of(fields: Mapping[str, Any], line: int, table: int | None = None) -> Result:
    """`fields` are named as in llama-bench's JSON."""
    row = validated(_Row, fields, line)
    size, parameters = (Amount(n) if isinstance(n, float) else n for n in (row.model_size, row.model_n_params))
    model = Model(" ".join(row.model_type.split()), size, parameters, row.model_filename or None)
    test = "+".join(f"{name}{count}" for name, count in (("pp", row.n_prompt), ("tg", row.n_gen)) if count)
    if row.n_depth:
        test += f" @ d{row.n_depth}"
    settings = {name: _spelled(value) for name, value in fields.items() if not _NO_SETTING.fullmatch(name)}
    repetitions = len(row.samples_ts) or None
    return Result(model, test, settings, row.avg_ts, row.stddev_ts, repetitions, row.build_commit or None, table)


def validated(model: type[_Fields], fields: Mapping[str, Any], line: int) -> _Fields:
    try:
        return model.model_validate(fields)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        raise Fault(line, f"{fault['loc'][0]} is wrong: {fault['msg'].lower()}") from None


def numbers(written: Mapping[int, str], name: str, notation: Notation, whole: bool = False) -> dict[Any, float]:
    """A column's cells by line, less the empty ones."""
    column = pd.Series(written, dtype="str")
    try:
        return (cells.whole if whole else cells.real)(column, notation).dropna().astype("float64").to_dict()
    except cells.NotANumber as error:
        raise Fault(error.line, f"{name} {error}") from None


def _spelled(value: object) -> str:
    """The same from every form, and from a spreadsheet: `true` is 1, `0.00` is 0 and `2,048` is 2048."""
    text = str(value).strip()
    if not text.isalnum() and (meant := readings(text)) and meant[-1].is_integer():
        return str(int(meant[-1]))
    return {"true": "1", "false": "0"}.get(text.lower(), text)
