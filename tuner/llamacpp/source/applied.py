"""The note that `tuner apply` leaves in a tree, by which any later version can take its changes out again."""

import hashlib
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
import yaml

from tuner.support import paths
from tuner.support.errors import InputError

FOLDER = "ggml/src/ggml-tuner"
# The GPU backends compile every .cu in their folder, with their own flags.
GPU_FOLDER = "ggml/src/ggml-cuda"
MANIFEST = f"{FOLDER}/applied.json"
HOOK_SOURCES = paths.PATCHES / "hooks"
"""A folder for each backend, with its anchors and the files that they call."""
ANCHORS_BY_FOLDER: dict[str, dict[str, list[dict[str, Any]]]] = {
    file.parent.name: yaml.safe_load(file.read_bytes()) for file in sorted(HOOK_SOURCES.glob("*/anchors.yaml"))
}
ANCHORS = {name: hooks for files in ANCHORS_BY_FOLDER.values() for name, hooks in files.items()}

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


def unowned_scratch(root: Path) -> list[Path]:
    """What a killed apply left while its scratch folders had no lock, for which `output.sweep` looks."""
    return [
        folder
        for folder in (root / "ggml").glob(".tuner-????????")
        if folder.is_dir() and all(re.fullmatch(r"\d+(\.old)?", path.name) for path in folder.glob("*"))
    ]


class Applied(pydantic.BaseModel, frozen=True):
    format: Literal[1] = 1
    inserted: dict[_Upstreams, list[str]] = {}
    """The lines that were put into upstream's files."""
    added: dict[_Ours, str] = {}
    """The fingerprints of the new files."""
    earlier: dict[_Ours, list[str]] = {}
    """While one apply replaces another: the other fingerprints that those files may have."""

    @classmethod
    def read(cls, root: Path) -> "Applied":
        if (text := read_text(root / MANIFEST)) is None:
            return cls._evident(root)
        try:
            note = cls.model_validate_json(text.removeprefix("\ufeff"))
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            why = "comes from a newer tuner" if fault["loc"] == ("format",) else f"is damaged ({fault['msg']})"
            raise InputError(f"{root / MANIFEST} {why}, so this tree's hooks cannot be told from your edits.") from None
        # The first step of an apply replaced the note, whose copy alone knows the files that were not reached.
        for folder in unowned_scratch(root):
            with suppress(OSError, pydantic.ValidationError):
                note = note.over(cls.model_validate_json(read_text(folder / "0.old") or ""))
        return note

    @classmethod
    def _evident(cls, root: Path) -> "Applied":
        """What is still to be seen of an apply whose note is gone, as after `git clean`."""
        inserted, added = {}, {}
        for name, hooks in ANCHORS.items():
            if has_hooks(text := read_text(root / name) or ""):
                inserted[name] = [
                    f"\n{hook['insert']}" if text.endswith(hook["insert"]) else f"{hook['insert']}\n" for hook in hooks
                ]
        # These would break the build without the tuner's folder. One that was edited fits no fingerprint.
        for path in (root / GPU_FOLDER).glob("tuner*.cu"):
            if is_ours(name := f"{GPU_FOLDER}/{path.name}") and has_hooks(text := read_text(path) or ""):
                is_stub = re.fullmatch(rf'#ifndef \w+\s+#include "../ggml-tuner/{path.stem}.cuh"\s+#endif\s+', text)
                added[name] = fingerprint(text if is_stub else read_text(HOOK_SOURCES / "gpu" / path.name) or "")
        return cls(inserted=inserted, added=added)

    def over(self, old: "Applied") -> "Applied":
        """A note that holds for a tree in which each file is either as `old` has it or as this one does."""
        inserted = dict(self.inserted)
        for name, lines in old.inserted.items():
            if more := Counter(lines) - Counter(inserted.get(name, ())):
                # One hook may be a part of another.
                inserted[name] = sorted([*inserted.get(name, ()), *more.elements()], key=len, reverse=True)
        added = old.added | self.added
        others = {name: (self.fingerprints(name) | old.fingerprints(name)) - {added[name]} for name in added}
        return Applied(inserted=inserted, added=added, earlier={name: sorted(o) for name, o in others.items() if o})

    def fingerprints(self, name: str) -> set[str]:
        return {self.added[name], *self.earlier.get(name, ())} if name in self.added else set()

    def text(self) -> str:
        return self.model_dump_json(indent=1) + "\n"

    def unhooked(self, name: str, text: str) -> str:
        for lines in self.inserted.get(name, ()):
            whole_lines = "" if lines.startswith("\n") else "^"
            text = re.sub(whole_lines + r"\r?\n".join(map(re.escape, lines.split("\n"))), "", text, count=1, flags=re.M)
        return text
