"""The options that several commands take, and how a result is shown."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Protocol, TypeVar

import typer

from tuner.support import lists, terminal


def _cmake_options(given: list[str] | None) -> list[str] | None:
    return given and [option for text in given for option in lists.cmake_options(text, delimited=True)]


def _targets(given: list[str] | None) -> list[str] | None:
    # An empty name must select nothing, where no name selects all.
    return given and (lists.names(given) or given)


ARCH = "A family (rdna4, hopper, cpu), an exact id (gfx1201, sm_90) or a card (4090, '9070 XT')."
MODEL = "A GGUF file, hf:OWNER/REPO/FILE, hf:OWNER/REPO:QUANT or synth:NAME."
Arch = Annotated[str | None, typer.Option(help=f"{ARCH} Default: what is detected.")]
BACKEND = "cuda, hip, vulkan or cpu. Default: the card's own, or Vulkan where ROCm is missing."
Backend = Annotated[str | None, typer.Option(help=BACKEND)]
DeviceNumber = Annotated[int | None, typer.Option(help="The device's number in `tuner doctor`.")]
LlamaCpp = Annotated[Path | None, typer.Option(help="Your llama.cpp source tree, which is only read.")]
SpaceFile = Annotated[Path | None, typer.Option(help="A search-space file to use in place of the built-in one.")]
Cmake = Annotated[
    list[str] | None,
    typer.Option(callback=_cmake_options, help="A CMake option for llama.cpp, like -DGGML_LTO=ON. Repeatable."),
]
Tools = Annotated[list[str] | None, typer.Option(help="A llama.cpp program to build, or `none`. Repeatable.")]
Batch = Annotated[str | None, typer.Option(help="The batch sizes to tune, like 1,4,512. Default: the server's.")]
Ubatch = Annotated[int | None, typer.Option(min=1, max=1 << 16, help="llama.cpp's -ub. Default: 512.")]
Database = Annotated[Path | None, typer.Option(help="The database. Default: one in your user data folder.")]
Targets = Annotated[
    list[str] | None,
    typer.Option(
        callback=_targets, help="Only this target (cuda-sm_90-132), architecture, family or backend. Repeatable."
    ),
]
System = Annotated[bool, typer.Option(help="With the records that ship in the package.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


class _HasJson(Protocol):
    def to_json(self) -> terminal.Json: ...


_Shown = TypeVar("_Shown", bound=terminal.Json | _HasJson)


def show(result: _Shown, as_json: bool, for_people: Callable[[_Shown], None]) -> None:
    if as_json:
        print(json.dumps(result, indent=2, default=lambda value: value.to_json()))
    else:
        for_people(result)


def tools(names: list[str] | None) -> list[str] | None:
    return lists.tools(names) if names else None
