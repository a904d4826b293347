"""Numbers as profilers and spreadsheets write them."""

from collections.abc import Hashable

import pandas as pd

# From here on a spreadsheet shows a number, and saves it, rounded to a few digits and an exponent.
_ROUNDED_FROM = 1e11
_GROUPED = r"[1-9]\d{0,2}(?:[,.'\s\u00a0\u202f]\d{3})+"


class NotANumber(ValueError):
    def __init__(self, line: Hashable, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def plain(column: pd.Series, whole: bool, delimiter: str) -> bool:
    """Whether the CSV parser's own reading of the column can be trusted."""
    if column.dtype.kind != "f":
        return column.dtype.kind == "i"
    # Where commas are decimal, points group thousands, and the parser takes `20.000` for 20.
    if whole and delimiter != ",":
        return False
    known = column.dropna()
    return bool(((known.abs() < _ROUNDED_FROM) & (known % 1 == 0) if whole else known.abs() < float("inf")).all())


def whole(written: pd.Series) -> pd.Series:
    """Exact, which matters for a timestamp: it has more digits than a float."""
    text = _filled(written)
    _refuse(
        text[text.str.fullmatch(r"\d[.,]?\d*[eE]\+?[1-9]\d")],
        "was rounded by a spreadsheet, so the times are lost. Use the file as the profiler wrote it",
    )
    text = text.where(~text.str.fullmatch(_GROUPED), text.str.replace(r"\D", "", regex=True))
    text = text.str.replace(r"[.,]0*$", "", regex=True)
    _refuse(text[~text.str.fullmatch(r"-?(?:[0-9]{1,18}|[0-8][0-9]{18})")], "is not a whole number")
    return text.astype("int64").astype("Int64").reindex(written.index)


def real(written: pd.Series, delimiter: str) -> pd.Series:
    """`1,234` takes its meaning from the column's other cells, and failing that from the delimiter."""
    text = _filled(written).str.replace(r"(?<=\d)['\s\u00a0\u202f](?=\d{3})", "", regex=True)
    may_group = text.str.fullmatch(r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?")
    if (text.str.contains(",") & ~may_group).any() or (delimiter == ";" and not text.str.contains(r"\.|,.*,").any()):
        spelled = text.str.replace(r"\.(?=\d{3}(?:[.,]|$))", "", regex=True).str.replace(",", ".")
    else:
        spelled = text.str.replace(",", "")
    numbers = pd.to_numeric(spelled, errors="coerce").astype("float64")
    _refuse(text[~(numbers.abs() < float("inf"))], "is not a number")
    return numbers.reindex(written.index)


def _filled(written: pd.Series) -> pd.Series:
    text = written.dropna().astype("str").str.strip()
    return text[text != ""]


def _refuse(faulty: pd.Series, cause: str) -> None:
    if len(faulty):
        raise NotANumber(faulty.index[0], f"{faulty.iloc[0][:40]!r} {cause}")
