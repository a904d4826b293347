"""The llama.cpp flags that decide where a model's tensors go, and so which matmuls reach the device."""

import argparse
import dataclasses
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from tuner import process, progress
from tuner.errors import InputError

_EXPERTS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"
_FLASH_ATTENTION = {"auto": -1, "off": 0, "0": 0, "false": 0, "on": 1, "1": 1, "true": 1}
_CACHE_TYPES = ("f32", "f16", "bf16", "f8_e4m3", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1")
_DEFAULT_CONTEXT = 4096


@dataclass(frozen=True)
class Placement:
    """The harness reads these fields by name."""

    flags: tuple[str, ...] = ()
    gpu_layers: int = -1
    overrides: tuple[tuple[str, str], ...] = ()
    context: int = _DEFAULT_CONTEXT
    batch: int = 2048
    ubatch: int = 512
    flash_attention: int = -1
    cache_k: str = "f16"
    cache_v: str = "f16"
    offload_cache: bool = True
    repack: bool = True
    threads: int | None = None
    fit: bool = True


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        known = " ".join(action.option_strings[0] for action in self._actions)
        raise InputError(f"In the flags after `--`: {message}. Only these affect tuning, and can be given: {known}")


def layers(text: str) -> int:
    return {"auto": -1, "all": -2}.get(text) or int(text)


def count(text: str) -> int:
    if not 0 <= int(text) < 1 << 31:
        raise ValueError(text)
    return int(text)


def pattern_equals_buffer(text: str) -> list[tuple[str, str]]:
    pairs = [item.rsplit("=", 1) for item in text.split(",")]
    return [(pattern, buffer) for pattern, buffer in pairs]


def cpu_expert_layers(text: str) -> list[tuple[str, str]]:
    return [(rf"blk\.{layer}{_EXPERTS}", "CPU") for layer in range(min(count(text), 1024))]


def parse(flags: Sequence[str], ubatch: int | None = None) -> Placement:
    """Flags as llama-server spells them. `ubatch` stands for -ub, and for a -b that allows it."""
    if ubatch:
        flags = [*(["-b", str(ubatch)] if ubatch > Placement.batch else []), "-ub", str(ubatch), *flags]
    parser = _Parser(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    add = parser.add_argument
    add("-ngl", "--gpu-layers", "--n-gpu-layers", dest="gpu_layers", type=layers)
    add("-ot", "--override-tensor", dest="overrides", type=pattern_equals_buffer, action="append")
    add("-ncmoe", "--n-cpu-moe", dest="overrides", type=cpu_expert_layers, action="append")
    add("-cmoe", "--cpu-moe", dest="overrides", action="append_const", const=[(_EXPERTS, "CPU")])
    add("-c", "--ctx-size", dest="context", type=count)
    add("-b", "--batch-size", dest="batch", type=count)
    add("-ub", "--ubatch-size", dest="ubatch", type=count)
    add("-fa", "--flash-attn", dest="flash_attention", choices=_FLASH_ATTENTION, nargs="?", const="on")
    add("-ctk", "--cache-type-k", dest="cache_k", choices=_CACHE_TYPES)
    add("-ctv", "--cache-type-v", dest="cache_v", choices=_CACHE_TYPES)
    add("-nkvo", "--no-kv-offload", dest="offload_cache", action="store_false")
    add("-nr", "--no-repack", dest="repack", action="store_false")
    add("-t", "--threads", dest="threads", type=int)
    add("-fit", "--fit", dest="fit", choices=("on", "off"))
    add("-fitt", "--fit-target", dest="fit_target", type=count)

    words = tuple(part for flag in flags for part in _split(flag))
    given = vars(parser.parse_args(words))
    given.pop("fit_target", None)
    given["overrides"] = tuple(pair for pairs in given.get("overrides", []) for pair in pairs)
    given["flash_attention"] = _FLASH_ATTENTION[given.get("flash_attention", "auto")]
    given["fit"] = given.get("fit") != "off"
    given["threads"] = max(given.get("threads", 0), 0) or None
    return Placement(words, **given)


def batch_sizes(text: str | None, placement: Placement) -> list[int]:
    """The sizes in a list like 1,4,512. The default is generation and a full piece of a prompt."""
    largest = min(size for size in (placement.ubatch, placement.batch, placement.context, 1 << 16) if size)
    if text is None:
        return sorted({1, largest})
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() and int(word) > 0 for word in words):
        raise InputError(f"--batch takes sizes like 1,4,512, not {text!r}.")
    sizes = sorted({int(word) for word in words})
    if sizes[-1] > largest:
        raise InputError(
            f"With these flags llama.cpp multiplies at most {largest} tokens at once. "
            f"To tune a batch of {sizes[-1]}, give --ubatch {sizes[-1]} and a context that holds it."
        )
    return sizes


def _split(flag: str) -> list[str]:
    """llama.cpp takes no --flag=value."""
    return flag.split("=", 1) if flag.startswith("--") else [flag]


def fitted(
    placement: Placement, model: Path, tools: Path, env: Mapping[str, str], vacate: Callable[[], None]
) -> Placement:
    """The placement that llama-server would settle on for the free memory, found by llama.cpp's own fitting."""
    program = shutil.which("llama-fit-params", path=tools)
    if not placement.fit or not program:
        return placement
    vacate()
    result = process.run([program, "-m", model, *placement.flags], env)
    found = re.search(r'^-c (\d+) -ngl (-?\d+)(?: -ts \S+)?(?: -ot "(.*)")?\s*$', result.output, re.MULTILINE)
    if not found:
        progress.say(
            "llama.cpp could not fit these flags to the free memory; like llama-server, trying them as they are."
        )
        return placement
    overrides = tuple(pattern_equals_buffer(found[3])) if found[3] else ()
    return dataclasses.replace(placement, context=int(found[1]), gpu_layers=int(found[2]), overrides=overrides)
