"""What a server line's flags for speculative decoding mean for tuning."""

from collections.abc import Collection
from dataclasses import dataclass, field

from tuner.support.errors import InputError

_USUAL_DRAFTED = 3
_MOST_DRAFTED = "--spec-draft-n-max", "--draft-max"
# The draft model's flags, with the main model's that do the same.
_PLACEMENT = {"-ngld": "-ngl", "-otd": "-ot", "-cmoed": "-cmoe", "-ncmoed": "-ncmoe", "-ctkd": "-ctk", "-ctvd": "-ctv"}
_FOLLOWED = {"-md", "-hfd", "--spec-type", *_MOST_DRAFTED, *_PLACEMENT}


def follows(names: Collection[str]) -> str | None:
    """Of a flag's names, the one that `Speculation` knows it by."""
    return next((name for name in names if name in _FOLLOWED), None)


@dataclass
class Speculation:
    given: list[tuple[str, list[str]]] = field(default_factory=list)
    """Each flag as `follows` names it, with its values."""

    def _last(self, *names: str) -> str | None:
        return next((values[0] for name, values in reversed(self.given) if name in names), None)

    @property
    def model(self) -> str | None:
        """As --model would name it. Beside a repository, -md names a file in it."""
        file, repository = self._last("-md"), self._last("-hfd")
        if not repository:
            return file
        return f"hf:{repository.partition(':')[0]}/{file}" if file else f"hf:{repository}"

    @property
    def flags(self) -> list[str]:
        """The draft model's placement."""
        return [word for name, values in self.given if name in _PLACEMENT for word in (_PLACEMENT[name], *values)]

    @property
    def drafted(self) -> int:
        """The tokens that a model or head adds to every step. N-grams add theirs only now and then."""
        types = [kind for name, values in self.given if name == "--spec-type" for kind in values[0].split(",")]
        if not (self.model or any(kind.startswith("draft") for kind in types)):
            return 0
        if (most := self._last(*_MOST_DRAFTED)) is None:
            return _USUAL_DRAFTED
        if not most.isdecimal():
            raise InputError(f"llama.cpp's {_MOST_DRAFTED[0]} takes as its value a whole number, not {most!r}.")
        return int(most)
