"""Results as text for a pull request."""

from collections.abc import Mapping
from typing import Any

from tuner import templates
from tuner.progress import printable
from tuner.reports.markdown import code
from tuner.upstream import speeds


def _values(values: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def _line(command: str) -> str:
    """For an indented block."""
    return printable(command).replace("\n", "\\n")


def _render(template: str, result: Mapping[str, Any]) -> str:
    return templates.render(template, result=result, code=code, values=_values, line=_line, method=speeds)


def comparison(result: Mapping[str, Any]) -> str:
    return _render("upstream-comparison.md.j2", result)


def tuning(result: Mapping[str, Any]) -> str:
    return _render("upstream-tuning.md.j2", result)


def show_comparison(result: Mapping[str, Any]) -> None:
    print(comparison(result), end="")


def show_tuning(result: Mapping[str, Any]) -> None:
    print(tuning(result), end="")
