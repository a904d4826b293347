"""The note that `tuner apply` leaves in a tree, by which any later version can take its changes out again."""

import hashlib
import re
from pathlib import Path
from typing import Annotated, Literal

import pydantic

from tuner.errors import InputError

FOLDER = "ggml/src/ggml-tuner"
# The GPU backends compile every .cu in their folder, with their own flags.
GPU_FOLDER = "ggml/src/ggml-cuda"
MANIFEST = f"{FOLDER}/applied.json"

# A tree may come from anyone, and its note must not name files outside it.
_Upstreams = Annotated[str, pydantic.Field(pattern=r"^(\w[\w-]*/)+\w[\w.-]*$")]
_OURS = rf"^({FOLDER}/\w|{GPU_FOLDER}/tuner)[\w.-]*$"
_Ours = Annotated[str, pydantic.Field(pattern=_OURS)]


def read_text(path: Path) -> str | None:
    """Line ends and stray bytes survive being written back."""
    try:
        return path.read_bytes().decode("utf-8", "surrogateescape")
    except FileNotFoundError:
        return None


def as_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def fingerprint(text: str) -> str:
    """The same with either line end, which git may convert."""
    return hashlib.sha256(as_bytes(text.replace("\r\n", "\n"))).hexdigest()


def is_ours(name: str) -> bool:
    return bool(re.match(_OURS, name))


def has_hooks(text: str) -> bool:
    return bool(re.search("ggml[-_]tuner", text))


class Applied(pydantic.BaseModel, frozen=True):
    format: Literal[1] = 1
    inserted: dict[_Upstreams, list[str]] = {}
    """The lines that were put into upstream's files."""
    added: dict[_Ours, str] = {}
    """The fingerprints of the new files."""

    @classmethod
    def read(cls, root: Path) -> "Applied":
        try:
            return cls.model_validate_json((read_text(root / MANIFEST) or "{}").removeprefix("\ufeff"))
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            why = "comes from a newer tuner" if fault["loc"] == ("format",) else f"is damaged ({fault['msg']})"
            raise InputError(f"{root / MANIFEST} {why}, so this tree's hooks cannot be told from your edits.") from None

    def unhooked(self, name: str, text: str) -> str:
        for lines in self.inserted.get(name, ()):
            whole_lines = "" if lines.startswith("\n") else "^"
            text = re.sub(whole_lines + r"\r?\n".join(map(re.escape, lines.split("\n"))), "", text, count=1, flags=re.M)
        return text
