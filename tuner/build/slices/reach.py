"""Follows names from a kernel to all that it can run."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tuner.build.slices import branches
from tuner.build.slices.conditions import Facts
from tuner.build.slices.declarations import Declaration

# These carry a call to its kernel, and grow with every new op. They do none of its arithmetic.
_CARRIERS = re.compile(r"ggml_(backend\w*|tensor|cgraph|op|type|cuda_device_info)|GGML_(OP|TYPE)_\w+")


class Unit:
    """What is compiled together: a file's declarations, and those of the headers that it includes."""

    def __init__(self, own: Sequence[Declaration], included: Iterable[Declaration]) -> None:
        self.all = [*included, *own]
        self.exported = {name for one in own if one.is_linked for name in one.names}
        self.named: dict[str, list[Declaration]] = defaultdict(list)
        self.aliases: dict[str, list[str]] = defaultdict(list)
        """A macro may rename a definition, which is then called by the new name."""
        for declaration in self.all:
            for name in itertools.filterfalse(_CARRIERS.fullmatch, declaration.names):
                self.named[name].append(declaration)
            match declaration.tokens:
                case ("#define", old, new, _) if new.isidentifier() and not old.isupper():
                    self.aliases[new].append(old)


@dataclass
class _Walk:
    facts: Facts
    exporters: Mapping[str, Sequence[Unit]]
    kept: dict[Declaration, list[str]] = field(default_factory=dict)
    seen: set[tuple[Unit, str]] = field(default_factory=set)

    def follow(self, roots: Iterable[tuple[Unit, str]]) -> None:
        waiting = list(roots)
        while waiting:
            if (step := waiting.pop()) in self.seen:
                continue
            self.seen.add(step)
            unit, name = step
            found = unit.named.get(name, ()) if name else [one for one in unit.all if not one.names]
            waiting += [(unit, word) for one in found for word in self._uses(one, unit)]
            waiting += [(unit, word) for word in ("", *unit.aliases.get(name, ()))]
            waiting += [(other, name) for other in self.exporters.get(name, ())]

    def _uses(self, declaration: Declaration, unit: Unit) -> set[str]:
        if any(map(self.facts.absent, declaration.specialized_for[:1])):
            return set()
        if declaration not in self.kept:
            self.kept[declaration] = [*declaration.conditions, *branches.live(declaration.tokens, self.facts)]
        tokens = self.kept[declaration]
        return {*_words(tokens, declaration), *_pasted(tokens, unit)}


def sliced(
    roots: Sequence[tuple[Unit, str]], units: Sequence[Unit], vendor: Facts, other_types: Collection[str]
) -> list[str]:
    """The declarations that the roots reach, in no file's order. Code for one of `other_types` counts once other code
    names that type as a value.
    """
    exporters = defaultdict(list)
    for unit in units:
        for name in unit.exported:
            exporters[name].append(unit)
        for name in unit.aliases:
            exporters[name] += [unit] * (not unit.exported.isdisjoint(unit.aliases[name]))
    while True:
        walk = _Walk(_without(vendor, other_types), exporters)
        walk.follow(roots)
        if not (named := {name for _, name in walk.seen}.intersection(other_types)):
            return sorted(" ".join(tokens) for tokens in walk.kept.values())
        other_types = set(other_types) - named


def _without(vendor: Facts, types: Collection[str]) -> Facts:
    return Facts(lambda name: name in types or vendor.absent(name), vendor.present)


def _words(tokens: Sequence[str], declaration: Declaration) -> Iterator[str]:
    """Not those that it only defines, nor a weight type that it only compares with."""
    lists_types = "array < ggml_type" in " ".join(tokens)
    for before, word, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if word.isidentifier():
            defined = declaration.is_enum and before in ("{", ",", "\n")
            pointer = (before, after) == ("*", ")") and declaration.tokens[-1] == ";" and "=" not in tokens
            compared = word.startswith("GGML_TYPE_") and (
                before in ("==", "!=", "case") or (lists_types and before in ("{", ",") and after in (",", "}"))
            )
            if not (defined or pointer or compared):
                yield word


def _pasted(tokens: Sequence[str], unit: Unit) -> Iterator[str]:
    """Every name that a macro may put together."""
    if tokens and "##" in tokens:
        once = {word for word in tokens if word.isidentifier() and tokens.count(word) == 1}
        for at in (at for at, token in enumerate(tokens) if token == "##"):
            start, end = ({tokens[at + side]} & once for side in (-1, 1))
            yield from (name for name in unit.named if name.startswith(tuple(start)) or name.endswith(tuple(end)))
