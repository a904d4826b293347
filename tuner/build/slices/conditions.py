"""What is known about a condition, of the preprocessor or of an `if`, before anything is compiled."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

OPEN, CLOSE = frozenset("([{"), frozenset(")]}")
_LOOSER_THAN_OR = {"?", ",", ";", "=", "|=", "&="}
_LOOSER_THAN_EQUALS = {"&", "|", "^"}


@dataclass(frozen=True)
class Facts:
    absent: Callable[[str], object]
    """Macros that are not defined, tests that fail, and constants that nothing equals."""
    present: Callable[[str], object]
    """Macros that are defined, and tests that pass."""


def outside_brackets(tokens: Sequence[str]) -> Iterator[int]:
    """With the places of the outermost brackets themselves."""
    depth = 0
    for at, token in enumerate(tokens):
        depth -= token in CLOSE
        if depth == 0:
            yield at
        depth += token in OPEN


def truth(tokens: Sequence[str], facts: Facts) -> bool | None:
    """None if it depends on anything else."""
    places = list(outside_brackets(tokens))
    outer = [tokens[at] for at in places]
    if not outer or _LOOSER_THAN_OR.intersection(outer):
        return None
    for operator, deciding in (("||", True), ("&&", False)):
        if operator in outer:
            at = places[outer.index(operator)]
            both = {truth(tokens[:at], facts), truth(tokens[at + 1 :], facts)}
            return deciding if deciding in both else None if None in both else not deciding
    match outer:
        case [_, *_, "==" | "!=" as operator, constant] if not _LOOSER_THAN_EQUALS.intersection(outer):
            return operator == "!=" if facts.absent(constant) else None
        case ["!", "(", ")"] | ["!", _] | ["!", _, "(", ")"]:
            return None if (holds := truth(tokens[1:], facts)) is None else not holds
        case ["(", ")"]:
            return truth(tokens[1:-1], facts)
        case ["defined", "(", ")"] | ["defined", _]:
            return truth(tokens[1:], facts)
        case [name] | [name, "(", ")"]:
            return False if name == "0" or facts.absent(name) else True if name == "1" or facts.present(name) else None
    return None
