"""A declaration without the branches, cases and table entries that are for another vendor or weight type."""

from collections.abc import Sequence

from tuner.build.slices import tokens as directives
from tuner.build.slices.conditions import CLOSE, OPEN, Facts, outside_brackets, truth

_EXITS = "return", "break", "GGML_ABORT"
_LABELS = "case", "default"


class _Unclear(Exception):
    pass


def live(tokens: Sequence[str], facts: Facts) -> list[str]:
    try:
        return _sequence(tokens, facts)
    except (_Unclear, IndexError):
        return list(tokens)


def _sequence(tokens: Sequence[str], facts: Facts) -> list[str]:
    kept: list[str] = []
    at = 0
    while at < len(tokens):
        token, after = tokens[at], at + 1
        if token == "if":
            after = _statement_end(tokens, at)
            branch, always = _branch(tokens[at:after], facts)
            standing_alone = not kept or kept[-1] in (";", "}")
            kept += branch or ([] if standing_alone else [";"])
            if always and standing_alone and _leaves(branch) and not _conditional(tokens):
                break
        elif token == "switch":
            body = _after_brackets(tokens, after)
            after = _after_brackets(tokens, body)
            kept += [*tokens[at : body + 1], *_cases(tokens[body + 1 : after - 1], facts), "}"]
        elif end := _dead_entry(tokens, at, facts):
            after = end
        elif token == "{":
            after = _after_brackets(tokens, at)
            kept += ["{", *live(tokens[at + 1 : after - 1], facts), "}"]
        else:
            kept.append(token)
        at = after
    return kept


def _branch(statement: Sequence[str], facts: Facts) -> tuple[list[str], bool]:
    """What is left of an `if`, and whether that always runs."""
    opening = statement.index("(")
    body = _after_brackets(statement, opening)
    end = _statement_end(statement, body)
    taken, otherwise = statement[body:end], statement[end + 1 :]
    holds = truth(statement[opening + 1 : body - 1], facts)
    if holds is not None and _whole(taken) and _whole(otherwise):
        return live(taken if holds else otherwise, facts), holds
    rest = live(otherwise, facts)
    return [*statement[:body], *live(taken, facts), *(["else", *rest] if rest else [])], False


def _cases(body: Sequence[str], facts: Facts) -> list[str]:
    labels = [at for at in outside_brackets(body) if body[at] in _LABELS]
    if not labels or not all(_whole(body[:at]) for at in labels):
        return list(body)
    kept, falls_through = list(body[: labels[0]]), False
    for start, end in zip(labels, [*labels[1:], len(body)], strict=True):
        colon = body.index(":", start)
        dead = colon == start + 2 and facts.absent(body[start + 1])
        if falls_through or not dead:
            statements = live(body[colon + 1 : end], facts)
            kept += [*([] if dead else body[start : colon + 1]), *statements]
            falls_through = not _leaves(statements)
    return kept


def _dead_entry(tokens: Sequence[str], at: int, facts: Facts) -> int | None:
    """Where it ends, if a table's entry for something absent begins here. `CASE` is a row of MMQ's tables."""
    if tokens[at] not in ("[", "CASE"):
        return None
    match tokens[at : at + 5]:
        case ["[", key, "]", "=", "{"] if facts.absent(key):
            end = _after_brackets(tokens, at + 4)
        case ["CASE", "(", key, ",", _] if facts.absent(key):
            end = _after_brackets(tokens, at + 1)
        case _:
            return None
    return end + (end < len(tokens) and tokens[end] in ",;")


def _leaves(statements: Sequence[str]) -> bool:
    """Whether nothing behind them runs."""
    places = list(outside_brackets(statements))
    if [statements[at] for at in places] == ["{", "}"]:
        return _leaves(statements[1:-1])
    exits = (at for at in places if statements[at] in _EXITS and (at == 0 or statements[at - 1] in ";}"))
    return any(_whole(statements[:at]) for at in exits)


def _statement_end(tokens: Sequence[str], at: int) -> int:
    if tokens[at] == "{":
        return _after_brackets(tokens, at)
    if tokens[at] in ("if", "for", "while", "switch"):
        end = _statement_end(tokens, _after_brackets(tokens, at + 1 + (tokens[at + 1] == "constexpr")))
        has_else = tokens[at] == "if" and end < len(tokens) and tokens[end] == "else"
        return _statement_end(tokens, end + 1) if has_else else end
    if tokens[at] in ("do", "try") or tokens[at].startswith("#"):
        raise _Unclear
    while tokens[at] != ";":
        at = _after_brackets(tokens, at) if tokens[at] in OPEN else at + 1
    return at + 1


def _after_brackets(tokens: Sequence[str], at: int) -> int:
    if tokens[at] not in OPEN:
        raise _Unclear
    depth = 0
    while depth := depth + (tokens[at] in OPEN) - (tokens[at] in CLOSE):
        at += 1
    return at + 1


def _conditional(tokens: Sequence[str]) -> bool:
    return not {directives.OPENING, *directives.CONTINUING, directives.CLOSING}.isdisjoint(tokens)


def _whole(tokens: Sequence[str]) -> bool:
    """Whether every conditional of the preprocessor that touches them lies inside them."""
    depth = 0
    for token in tokens:
        if depth == 0 and token in (*directives.CONTINUING, directives.CLOSING):
            return False
        depth += (token == directives.OPENING) - (token == directives.CLOSING)
    return depth == 0
