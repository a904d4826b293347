"""The HTML pages. Each is one file with no script, which loads nothing."""

import importlib
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import jinja2
import pandas as pd
from markupsafe import Markup

from profiler import kernels
from tuner.commands.reports import figures, findings, kinds
from tuner.core.result import Result
from tuner.support.progress import printable
from tuner.support.terminal import Json

_PALETTE = (
    *("#2f6fed", "#12a594", "#8e5bd9", "#f0932b", "#e5528f", "#55b4e8"),
    *("#7fb83c", "#d9b310", "#b5714a", "#6676a3", "#c9453a", "#3f8f5a", "#9aa3b2"),
)


def import_ahead() -> None:
    """On its first use matplotlib looks for fonts, for seconds that --budget would not know of."""
    threading.Thread(target=importlib.import_module, args=(f"{__package__}.charts",)).start()


def runs(results: Sequence[Result], remarks: Sequence[str], table: str, path: Path) -> None:
    page = _rendered("runs.html", runs=results, remarks=remarks, table=table, findings=findings, chart=_progress)
    kinds.RUNS_PAGE.write(path, page)


def analysis(result: Json, activity: pd.DataFrame | None, path: Path) -> None:
    # Every command imports this module, and matplotlib takes long to load.
    from tuner.commands.reports import charts

    chart = None if activity is None else charts.activity(activity, [_colour(name) for name in activity.columns])
    kinds.ANALYSIS_PAGE.write(path, _rendered("analysis.html", result=result, chart=chart))


def comparison(result: Json, path: Path) -> None:
    kinds.COMPARISON_PAGE.write(path, _rendered("comparison.html", result=result))


def _progress(problems: Sequence[findings.Finding]) -> Markup:
    from tuner.commands.reports import charts

    return charts.progress([(finding.progress, _colour(number)) for number, finding in enumerate(problems)])


def _colour(of: object) -> str:
    """Of a category, or of a line's number."""
    if isinstance(of, int):
        return _PALETTE[of % len(_PALETTE)]
    return _PALETTE[kernels.CATEGORIES.index(of) if of in kernels.CATEGORIES else -1]


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.globals |= {"f": figures, "colour": _colour, "categories": kernels.CATEGORIES, "short": kernels.short}
    return environment


def _rendered(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)
