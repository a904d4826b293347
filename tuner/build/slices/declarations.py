"""A file's tokens as its outermost declarations and macros, each with the names that it defines."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from tuner.build.slices import tokens as directives
from tuner.build.slices.conditions import CLOSE, OPEN, outside_brackets

_NO_NAME = re.compile(
    r"\W.*|\d.*|__\w+__|const|noexcept|override|final|struct|union|enum|alignas|decltype|nullptr|true|false"
    r"|void|bool|char|int|float|u?int\d+_t",
    re.DOTALL,
)
_TABLE_END = ["GGML_TABLE_END", "(", ")"]
_AGGREGATES = {"struct", "class", "union", "enum"}
_AFTER_A_NAME = frozenset("(=;[{:,")


@dataclass(frozen=True, eq=False)
class Declaration:
    conditions: tuple[str, ...]
    """The preprocessor's, under which it is compiled."""
    tokens: tuple[str, ...]

    @cached_property
    def _own(self) -> tuple[str, ...]:
        """Without a template's parameters."""
        depth = 0
        for at in outside_brackets(self.tokens) if self.tokens[:2] == ("template", "<") else ():
            depth += (self.tokens[at] == "<") - (self.tokens[at] == ">")
            if at and not depth:
                return self.tokens[at + 1 :]
        return self.tokens

    @cached_property
    def names(self) -> frozenset[str]:
        """Empty if it can be used without being named, as an operator can."""
        own = self._own
        if own[0] in ("#define", "#undef"):
            return frozenset(own[1:2])
        outer = [own[at] for at in outside_brackets(own)]
        if own[0].startswith("#") or "operator" in outer or outer[:2] == ["using", "namespace"]:
            return frozenset()
        if self.is_enum:
            found = list(own)
        else:
            found = [name for name, after in pairwise(outer) if after in _AFTER_A_NAME]
            found += [name for mark, name in pairwise(own) if mark == "*"][: own[0] == "typedef"]
            found += outer[1:2] if outer[0] in _AGGREGATES and outer[2:3] == ["<"] else []
            found += _specialized_function(outer)
            found += _arguments(own) if own[0].isupper() and own[1:2] == ("(",) else []
        return frozenset(name for name in found if not _NO_NAME.fullmatch(name))

    @property
    def is_enum(self) -> bool:
        return "enum" in self._own[:2] and "{" in self._own and "(" not in self._own[: self._own.index("{")]

    @property
    def is_linked(self) -> bool:
        """Whether another unit may call it."""
        return "static" not in self._own[:3] and self._own[-1] == "}"

    @property
    def specialized_for(self) -> Sequence[str]:
        """The arguments of a struct template's specialization."""
        own = self._own
        return own[3 : own.index(">")] if own[0] == "struct" and own[2:3] == ("<",) else ()


def _arguments(macro: Sequence[str]) -> list[str]:
    """It may define any that is a single word."""
    ends = range(2, macro.index(")"))
    return [macro[at] for at in ends if macro[at - 1] in ("(", ",") and macro[at + 1] in (",", ")")]


def _specialized_function(outer: Sequence[str]) -> list[str]:
    """In `void name<1>(…)`, no bracket follows the name."""
    ends = (at for at in range(1, len(outer)) if outer[at - 1 : at + 1] == [">", "("])
    return [outer[at - 1] for at in range(1, next(ends, 0)) if outer[at] == "<"]


def split(tokens: Sequence[str]) -> Iterator[Declaration]:
    """Namespaces are passed over, and so are assertions, which make no code."""
    conditions: list[list[str]] = []
    depths: list[int] = []
    own: list[str] = []
    around: tuple[str, ...] = ()
    depth = body = at = 0
    while at < len(tokens):
        token, end = tokens[at], at + 1
        if not own:
            around = tuple(word for condition in conditions for word in condition)
        if token[0] == "#" and token[1:].isalpha():
            end = tokens.index(directives.END, at) + 1
            line = tokens[at:end]
            if token == directives.OPENING:
                conditions.append(list(line))
                depths.append(depth)
            elif token in directives.CONTINUING:
                # Each branch may open the same brace.
                conditions[-1], depth = [*conditions[-1], *line], depths[-1]
            elif token == directives.CLOSING:
                del conditions[-1], depths[-1]
            elif token in ("#define", "#undef") or not (own or token in ("#include", "#error") or line[1] == "once"):
                yield Declaration(tuple(word for condition in conditions for word in condition), tuple(line))
            own += line if own else []
        elif token == "{" and not depth and (own[:1] == ["namespace"] or own == ["extern", '"C"']):
            own = []
        elif own or token not in ";}":
            body = len(own) if token == "{" and not depth else body
            own.append(token)
            depth = max(depth + (token in OPEN) - (token in CLOSE), 0)
            if not depth and (token == ";" or own[-3:] == _TABLE_END or (token == "}" and _is_function(own[:body]))):
                if own[0] != "static_assert":
                    yield Declaration(around, tuple(own))
                own = []
        at = end
    if own:
        yield Declaration(around, tuple(own))


def _is_function(tokens: Sequence[str]) -> bool:
    """By what stands ahead of its brace. If so, the closing one ends it. Anything else ends in a semicolon."""
    head = [tokens[at] for at in outside_brackets(tokens)]
    while head and head[-1] in ("const", "noexcept"):
        head.pop()
    return head[-1:] == [")"] or "->" in head
