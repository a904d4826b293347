"""C++ text as tokens, without comments, layout and the preprocessor's dead branches."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from tuner.build.slices.conditions import Facts, truth

END = "\n"
"""Of a directive, which begins with a token like `#define`."""
OPENING, CONTINUING, CLOSING = "#if", ("#elif", "#else"), "#endif"

_LITERAL = r"""R"(?P<mark>\w*)\((?s:.*?)\)(?P=mark)"|"(?:\\.|[^"\\\n])*"|\b\d[\w.']*|'(?:\\.|[^'\\\n])+'"""
_COMMENT = re.compile(rf"(?P<kept>{_LITERAL})|//.*|/\*(?s:.*?)\*/")
_TOKEN = re.compile(rf"({_LITERAL}|\w+|[-+*/%&|^<>=!]=|&&|\|\||\+\+|--|->|::|##|\S)")
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w+)(.*)", re.MULTILINE)


@dataclass
class _Conditional:
    outer: bool
    """Whether the code around it is compiled."""
    decided: bool = False
    """An earlier branch is sure to be taken."""
    shown: bool = False
    """A branch depends on something unknown, so the directives are among the tokens."""


def read(text: str, facts: Facts) -> list[str]:
    plain = _COMMENT.sub(lambda found: found["kept"] or " ", text.replace("\r\n", "\n").replace("\\\n", ""))
    first, *rest = _DIRECTIVE.split(plain)
    found, live = _split(first), True
    nested: list[_Conditional] = []
    for name, line, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        if name.startswith("if"):
            nested.append(_Conditional(live))
        if nested and name.startswith(("if", "el")):
            live = _enter(nested[-1], _condition(name, _split(line)), facts, found)
        elif nested and name == "endif":
            ended = nested.pop()
            live = ended.outer
            found += [CLOSING, END] * ended.shown
        elif live:
            # A space ahead of the bracket makes another macro.
            found += [f"#{name}", *_split(re.sub(r"^\s*(\w+)\s+\(", r"\1 @(", line)), END]
        if live:
            found += _split(after)
    return found


def included(tokens: Sequence[str]) -> Iterator[str]:
    return (name.strip('"') for word, name in pairwise(tokens) if word == "#include")


def _split(text: str) -> list[str]:
    return [token for token, _ in _TOKEN.findall(text)]


def _condition(directive: str, words: list[str]) -> list[str]:
    if directive.endswith("def"):
        return [*["!"] * directive.endswith("ndef"), "defined", "(", *words, ")"]
    return ["1"] if directive == "else" else words


def _enter(conditional: _Conditional, condition: list[str], facts: Facts, found: list[str]) -> bool:
    """Whether the branch may be compiled."""
    if not conditional.outer or conditional.decided or (holds := truth(condition, facts)) is False:
        return False
    if holds:
        conditional.decided = True
        found += ["#else", END] * conditional.shown
    else:
        found += ["#elif" if conditional.shown else OPENING, *condition, END]
        conditional.shown = True
    return True
