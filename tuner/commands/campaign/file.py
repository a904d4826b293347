"""The campaign file. docs/campaigns.md describes its keys."""

import dataclasses
import difflib
import glob
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from tuner.llamacpp import placement
from tuner.llamacpp.batches import Batches
from tuner.llamacpp.model import header, resolve
from tuner.session.options import Options
from tuner.support import duration, lists, paths, yaml_file
from tuner.support.errors import InputError
from tuner.targets import hardware
from tuner.targets.backends import cmake_options
from tuner.targets.backends.interface import Device
from tuner.targets.spaces import space as spaces


def _passes(check: Callable[[Any], object]) -> AfterValidator:
    def checked(value: Any) -> Any:
        check(value)
        return value

    return AfterValidator(yaml_file.reading(checked).func)


_UNFINISHED = re.compile(r"\.gguf\.|[-.](partial|incomplete)\b", re.IGNORECASE)


def _flags(value: Any) -> list[str]:
    """A list's item is one word, unless it is a flag with its value."""
    if isinstance(value, str):
        return lists.words(value)
    items = yaml_file.texts(value)
    return [word for item in items for word in (lists.words(item) if re.match(r"-[\w-]+\s", item) else [item])]


def _cmake_options(value: Any) -> list[str]:
    return [option for text in yaml_file.texts(value) for option in lists.cmake_options(text, isinstance(value, list))]


def _tools(value: Any) -> list[str]:
    return lists.tools(yaml_file.texts(value))


def _text(value: Any) -> Any:
    return str(value) if isinstance(value, int | date) else value


def _check_model(name: str) -> None:
    if name.startswith("synth:"):
        resolve.resolve(name)
    elif name.startswith("hf:") and not re.fullmatch(r"hf:[^/]+/[^/]+/.+", name):
        raise InputError(f"{name!r} should look like hf:OWNER/REPO/FILE.gguf.")


_Sizes = Annotated[tuple[pydantic.PositiveInt, ...], yaml_file.reading(yaml_file.numbers), Field(min_length=1)]
_Flags = Annotated[tuple[str, ...], yaml_file.reading(_flags), _passes(placement.parse)]
_Text = Annotated[str, BeforeValidator(_text)]
_Path = Annotated[str, BeforeValidator(_text), Field(pattern=r"^[^\x00]+$")]


class _Serving(yaml_file.Strict):
    batch: _Sizes | None = None
    ubatch: Annotated[int, Field(ge=1, le=1 << 16)] | None = None
    flags: _Flags = ()

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_empty_keys(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in fields.items() if value is not None or key not in cls.model_fields}


class _Model(_Serving):
    model: _Path


def _models(value: Any) -> Any:
    return [item if isinstance(item, dict) else {"model": item} for item in yaml_file.listed(value)]


def _devices(value: Any) -> Any:
    return [] if [text.lower() for text in yaml_file.texts(value)] == ["all"] else yaml_file.numbers(value)


class _File(_Serving):
    models: Annotated[tuple[_Model, ...], BeforeValidator(_models), Field(min_length=1)]
    budget: Annotated[_Text, _passes(duration.seconds)] | None = None
    until: Annotated[_Text, _passes(lambda text: duration.next_time(text, datetime.now()))] | None = None
    trials: pydantic.PositiveInt | None = None
    arch: str | None = None
    backend: Annotated[_Text, _passes(hardware.backend_named)] | None = None
    devices: Annotated[tuple[pydantic.NonNegativeInt, ...], yaml_file.reading(_devices)] = ()
    space: Any = None
    min_gain: Annotated[float, BeforeValidator(lambda v: str(v).rstrip("% ")), Field(ge=0, le=1000)] = 5
    max_workspace: pydantic.NonNegativeInt = 512
    llama_cpp: _Path | None = None
    bundle: _Path | None = None
    cmake: Annotated[tuple[str, ...], yaml_file.reading(_cmake_options), _passes(cmake_options.check)] = ()
    tools: Annotated[tuple[str, ...], yaml_file.reading(_tools)] | None = None
    db: _Path | None = None
    output: _Path | None = None

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        if not isinstance(self.space, str | dict | None):
            raise ValueError("space: give a file's name, or a mapping of changes to the built-in search space")
        if self.bundle and (self.llama_cpp or self.cmake or self.tools is not None):
            raise ValueError("bundle: it is already built, so it goes with none of llama_cpp, cmake and tools")
        for number, item in enumerate(self.models):
            if placement.parse(item.flags).threads:
                raise ValueError(f"models.{number}.flags: -t is for all models, so it goes in the campaign's flags")
        return self


@dataclass(frozen=True)
class Campaign:
    path: Path
    options: Options
    """What all models have in common."""
    models: dict[str, Options]
    """By a name that changes whenever the model's workload may."""
    devices: tuple[int, ...]
    space_changes: dict[str, Any]
    until: str | None
    passed_over: dict[str, str] = dataclasses.field(default_factory=dict)
    """Files that a pattern matches and that are no models, each with the sentence that says so."""

    @property
    def database(self) -> Path:
        return self.options.database or paths.default_database()

    def present(self) -> list[Device]:
        return hardware.every(self.options.arch, self.devices, self.options.space, self.options.backend)

    def changed(self, space: spaces.Space) -> spaces.Space:
        return space.overridden(self.space_changes, f"`space` in {self.path}") if self.space_changes else space

    def build_options(self) -> Options:
        """llama.cpp's programs take long to build, and toys have no use for them."""
        chosen = self.options.tools is not None or self.options.bundle
        if chosen or any(_needs_programs(str(options.model)) for options in self.models.values()):
            return self.options
        return dataclasses.replace(self.options, tools=())

    def check_start(self, files_here: bool = True) -> None:
        """What must hold when a campaign begins, and need not when it is resumed."""
        if self.until and duration.next_time(self.until, datetime.now()).timestamp() < time.time():
            raise InputError(f"{self.path} is not a valid campaign. until: {self.until} has passed.")
        for path in (Path(str(o.model)) for o in self.models.values() if _is_file(str(o.model))):
            if files_here and not path.exists():
                close = difflib.get_close_matches(path.name, [other.name for other in path.parent.glob("*.gguf")], 1)
                hint = f" Did you mean {close[0]}?" if close else ""
                raise InputError(f"{self.path} is not a valid campaign. models: {path} does not exist.{hint}")
            if files_here and (reason := _why_no_model(str(path))):
                raise InputError(f"{self.path} is not a valid campaign. models: {reason}")


def load(path: Path, database: Path | None = None, output: Path | None = None) -> Campaign:
    """Paths in the file start from its folder. `database` and `output` take the place of the file's."""
    complaint = f"{path} is not a valid campaign."
    file = yaml_file.validated(_File, yaml_file.read(path, "campaign"), complaint)
    folder = path.absolute().parent

    def placed(name: str | None) -> Path | None:
        return folder / Path(name).expanduser() if name else None

    options = Options(
        arch=file.arch,
        backend=file.backend,
        space=placed(file.space) if isinstance(file.space, str) else None,
        llama_cpp=placed(file.llama_cpp),
        bundle=placed(file.bundle),
        cmake=file.cmake,
        tools=file.tools and list(file.tools),
        llama_flags=file.flags,
        database=database.absolute() if database else placed(file.db),
        output=output.absolute() if output else placed(file.output) or folder / f"{path.stem}-results",
        trials=file.trials,
        budget_seconds=duration.seconds(file.budget) if file.budget else None,
        min_gain=file.min_gain / 100,
        max_workspace_mb=file.max_workspace,
    )
    changes = file.space if isinstance(file.space, dict) else {}
    campaign = Campaign(path.absolute(), options, {}, file.devices, changes, file.until)
    field = "arch"
    try:
        if file.arch:
            space, _ = hardware.select(file.arch, options.space, file.backend)
            field = "space"
            campaign.changed(space)
        for number, item in enumerate(file.models):
            field = f"models.{number}"
            sizes, ubatch = item.batch or file.batch, item.ubatch or file.ubatch
            flags, batches = (*file.flags, *item.flags), sizes and ",".join(map(str, sizes))
            Batches.of(batches or None, placement.parse(flags, ubatch))
            for name in _models_named(item.model, folder, campaign.passed_over):
                own = dataclasses.replace(
                    options, model=name, llama_flags=flags, batches=batches or None, ubatch=ubatch
                )
                campaign.models[paths.digest(name, _stamp(name), flags, batches, ubatch, file.space)] = own
    except InputError as error:
        raise InputError(f"{complaint} {field}: {error}") from None
    return campaign


def _is_file(name: str) -> bool:
    return not name.startswith(("synth:", "hf:"))


def _needs_programs(name: str) -> bool:
    try:
        return name.startswith("hf:") or not resolve.resolve(name).toy
    except InputError:
        return False


def _stamp(name: str) -> int | None:
    return Path(name).stat().st_mtime_ns if _is_file(name) and Path(name).exists() else None


def _why_no_model(name: str) -> str | None:
    try:
        resolve.resolve(name)
    except InputError as error:
        # A damaged model fails in its turn, and the others go on.
        return str(error) if isinstance(error, resolve.NotAModel) else None
    return None


def _models_named(text: str, folder: Path, passed_over: dict[str, str]) -> list[str]:
    """A path may hold commas and spaces, so it ends only after .gguf, or where synth: or hf: begins another."""
    if os.path.exists(folder / Path(text).expanduser()):  # noqa: PTH110 (Path.exists raises for a long name.)
        return _matches(text, folder, passed_over)
    names = re.findall(r"(?is)(synth:[^,;\s]*|.+?(?:\.gguf(?=[,;\s])|(?=[,;\s]+(?:synth|hf):)|\Z))[,;\s]*", text)
    return [match for name in names for match in _matches(name, folder, passed_over)]


def _matches(name: str, folder: Path, passed_over: dict[str, str]) -> list[str]:
    if not _is_file(name):
        _check_model(name)
        return [name]
    path = folder / Path(name).expanduser()
    if path.exists() or not re.search(r"[*?[]", name):
        return [_first_shard(path)]
    matches = sorted(glob.glob(str(Path(name).expanduser()), root_dir=folder, recursive=True))  # noqa: PTH207
    found = dict.fromkeys(_first_shard(folder / match) for match in matches if _is_model_file(folder / match))
    if not found:
        raise InputError(f"No GGUF file matches {path}.")
    # Projectors and adapters lie beside their models.
    others = {file: reason for file in found if (reason := _why_no_model(file))}
    if len(others) == len(found):
        raise InputError(f"No model matches {path}. {next(iter(others.values()))}")
    passed_over |= {file: f"Left out: {reason}" for file, reason in others.items()}
    return [file for file in found if file not in others]


def _is_model_file(path: Path) -> bool:
    """A damaged .gguf counts, to fail in its turn. An unfinished download does not."""
    if path.suffix.lower() == ".gguf":
        return True
    return not _UNFINISHED.search(path.name) and header.is_gguf(path)


def _first_shard(path: Path) -> str:
    return str(path.parent / header.shard_names(path.name)[0])
