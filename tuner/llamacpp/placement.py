"""The llama.cpp flags that decide where a model's tensors go, and so which matmuls reach the device."""

import dataclasses
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tuner.llamacpp.sharing import shares_in
from tuner.support import process, progress
from tuner.support.errors import InputError

_EXPERTS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"
_DENSE = r"\.ffn_(up|down|gate)\."
SWITCH = dict.fromkeys(("on", "enabled", "true", "1"), 1) | dict.fromkeys(("off", "disabled", "false", "0"), 0)
_FLASH_ATTENTION = SWITCH | {"auto": -1, "-1": -1}
_CACHE_TYPES = ("f32", "f16", "bf16", "f8_e4m3", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1")
_DEFAULT_CONTEXT = 4096
_MOST_SLOTS, _SERVERS_SLOTS, _FREE_SLOTS = 256, 4, 16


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
    slots: int = 1
    drafted: int = 0
    """The tokens that a slot's step has beside its own."""
    shared_cache: bool = False
    full_windows: bool = False
    """Whether a layer with a sliding window has as large a cache as the others."""
    devices: tuple[str, ...] = ()
    """Those that share the layers, if several do."""
    shares: tuple[float, ...] = ()

    def split_over(self, devices: Sequence[str], shares: Sequence[float]) -> "Placement":
        flags = "-dev", ",".join(devices), *(("-ts", ",".join(f"{share:g}" for share in shares)) if shares else ())
        return dataclasses.replace(self, flags=self.flags + flags, devices=tuple(devices), shares=tuple(shares))

    @property
    def largest_batch(self) -> int:
        """The most tokens that llama.cpp multiplies at once."""
        return min(size for size in (self.ubatch, self.batch, self.context, 1 << 16) if size)

    def with_spare_slots(self, free: bool) -> "Placement":
        """As the server runs without -np, and with more slots if they are `free` of memory.

        Steps with a draft for several slots are left to an explicit -np.
        """
        chosen = self.drafted or any(flag.field == "slots" for flag in filter(None, map(_BY_NAME.get, self.flags)))
        slots = max(_SERVERS_SLOTS, min(_FREE_SLOTS * free, self.largest_batch // 2))
        return self if chosen else dataclasses.replace(self, slots=slots, shared_cache=True)

    def owners(self, batch: int) -> list[int]:
        """The sequence of each of a step's tokens."""
        return [at * self.sequences(batch) // batch for at in range(batch)]

    def sequences(self, batch: int) -> int:
        """How many slots generate in a step of this size. 0 if it can only be a piece of a prompt."""
        needed = -(-batch // (1 + self.drafted))
        return needed if needed <= self.slots else 0


@dataclass(frozen=True)
class _Flag:
    names: tuple[str, ...]
    field: str | None
    read: Callable[[str], Any]
    """From its value to the field's. Raises ValueError or KeyError."""
    takes: str | None
    """What its value must be. None if it has none."""


def _integer(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]+", text) or abs(int(text)) >= 1 << 31:
        raise ValueError(text)
    return int(text)


def _count(text: str) -> int:
    if _integer(text) < 0:
        raise ValueError(text)
    return int(text)


def _slots(text: str) -> int:
    """Left to choose, the server keeps spare slots, which one user seldom fills."""
    if not (_integer(text) == -1 or 0 < int(text) <= _MOST_SLOTS):
        raise ValueError(text)
    return abs(int(text))


def _layers(text: str) -> int:
    return {"auto": -1, "all": -2}.get(text) or _integer(text)


def _overrides(text: str) -> tuple[tuple[str, str], ...]:
    pairs = [item.rsplit("=", 1) for item in text.split(",")]
    return tuple((pattern, buffer) for pattern, buffer in pairs)


def _cpu_layers(tensors: str, text: str) -> tuple[tuple[str, str], ...]:
    return tuple((rf"blk\.{layer}{tensors}", "CPU") for layer in range(min(_count(text), 1024)))


def _cache_type(text: str) -> str:
    if text not in _CACHE_TYPES:
        raise ValueError(text)
    return text


_NUMBER, _CACHE_TYPE = "a whole number", f"one of {', '.join(_CACHE_TYPES)}"
_FLAGS = (
    _Flag(("-ngl", "--gpu-layers", "--n-gpu-layers"), "gpu_layers", _layers, "a whole number, auto or all"),
    _Flag(("-ot", "--override-tensor"), "overrides", _overrides, "PATTERN=BUFFER, or several with commas between"),
    _Flag(("-ncmoe", "--n-cpu-moe"), "overrides", partial(_cpu_layers, _EXPERTS), _NUMBER),
    _Flag(("-ncffn", "--n-cpu-ffn"), "overrides", partial(_cpu_layers, _DENSE), _NUMBER),
    _Flag(("-cmoe", "--cpu-moe"), "overrides", lambda _: ((_EXPERTS, "CPU"),), None),
    _Flag(("-c", "--ctx-size"), "context", _count, _NUMBER),
    _Flag(("-b", "--batch-size"), "batch", _count, _NUMBER),
    _Flag(("-ub", "--ubatch-size"), "ubatch", _count, _NUMBER),
    _Flag(("-fa", "--flash-attn"), "flash_attention", _FLASH_ATTENTION.__getitem__, "on, off or auto"),
    _Flag(("-ctk", "--cache-type-k"), "cache_k", _cache_type, _CACHE_TYPE),
    _Flag(("-ctv", "--cache-type-v"), "cache_v", _cache_type, _CACHE_TYPE),
    _Flag(("-nkvo", "--no-kv-offload"), "offload_cache", lambda _: False, None),
    _Flag(("-kvo", "--kv-offload"), "offload_cache", lambda _: True, None),
    _Flag(("--swa-full",), "full_windows", lambda _: True, None),
    _Flag(("--repack",), "repack", lambda _: True, None),
    _Flag(("-nr", "--no-repack"), "repack", lambda _: False, None),
    _Flag(("-t", "--threads"), "threads", lambda text: max(_integer(text), 0) or None, _NUMBER),
    _Flag(("-np", "--parallel"), "slots", _slots, f"a whole number up to {_MOST_SLOTS}, or -1"),
    _Flag(("-fit", "--fit"), "fit", lambda text: bool(SWITCH[text]), "on or off"),
    _Flag(("-fitt", "--fit-target"), None, _count, _NUMBER),
    _Flag(("-fitc", "--fit-ctx"), None, _count, _NUMBER),
)
_BY_NAME = {name: flag for flag in _FLAGS for name in flag.names}


def is_flag(word: str) -> bool:
    return bool(re.match(r"--?[A-Za-z]", word))


def spelled(name: str) -> str:
    """llama.cpp reads underscores in a long name as hyphens."""
    return name.replace("_", "-") if name.startswith("--") else name


def takes(name: str) -> bool:
    return name in _BY_NAME


def parse(flags: Sequence[str], ubatch: int | None = None) -> Placement:
    """Flags as llama-server spells them. `ubatch` stands for -ub, and for a -b that allows it."""
    if ubatch:
        flags = [*(["-b", str(ubatch)] if ubatch > Placement.batch else []), "-ub", str(ubatch), *flags]
    given: dict[str, Any] = {"overrides": ()}
    words, left = [], list(flags)
    while left:
        name, equals, value = left.pop(0).partition("=")
        flag = _named(name)
        if flag.takes and not equals and left and not is_flag(left[0]):
            value = left.pop(0)
        elif flag.field == "flash_attention" and not equals:
            # It was once a switch, and many commands that people copy have it so.
            value = "on"
        if equals and not flag.takes:
            raise InputError(f"llama.cpp's {name} takes no value.")
        try:
            meant = flag.read(value)
        except (ValueError, KeyError):
            found = f"not {value!r}" if value else "and has none"
            raise InputError(f"llama.cpp's {name} takes as its value {flag.takes}, {found}.") from None
        if flag.field:
            given[flag.field] = given["overrides"] + meant if flag.field == "overrides" else meant
        # Only the server takes -1 slots, and it is the server's default.
        if (flag.field, value) != ("slots", "-1"):
            words += [name, value] if flag.takes else [name]
    return Placement(tuple(words), **given)


def _named(name: str) -> _Flag:
    """By its whole name alone, as in llama.cpp, where -t, -tb and -tbd have nothing to do with each other."""
    if flag := _BY_NAME.get(spelled(name)):
        return flag
    refuse_a_stray(name)
    known = " ".join(flag.names[0] for flag in _FLAGS)
    raise InputError(f"This command does not take the flag {name}. Of llama.cpp's flags, it takes these: {known}")


def refuse_a_stray(name: str) -> None:
    if not is_flag(name):
        raise InputError(f"Among llama.cpp's flags, {name!r} is neither a flag nor the value of one.")
    if (glued := re.fullmatch(r"(-[a-z-]+) ?(\d+)", name)) and glued[1] in _BY_NAME:
        raise InputError(
            f"llama.cpp has no flag {name!r}. Give the flag and its value as two words: {glued[1]} {glued[2]}."
        )


def fitted(
    placement: Placement, model: Path, tools: Path, env: Mapping[str, str], vacate: Callable[[], None]
) -> Placement:
    """The placement that llama-server would settle on for the free memory, found by llama.cpp's own fitting."""
    program = shutil.which("llama-fit-params", path=tools)
    if not placement.fit or not program:
        return placement
    vacate()
    result = process.run([program, "-m", model, *placement.flags], env)
    found = re.search(r'^-c (\d+) -ngl (-?\d+)(?: -ts (\S+))?(?: -ot "(.*)")?\s*$', result.output, re.MULTILINE)
    if not found:
        progress.say(
            "llama.cpp could not fit these flags to the free memory; like llama-server, trying them as they are."
        )
        return placement
    overrides = _overrides(found[4]) if found[4] else ()
    # Fitting leaves the user's own shares alone, but prints them cut to whole numbers.
    shares = placement.shares or (shares_in(found[3]) if found[3] else ())
    return dataclasses.replace(
        placement, context=int(found[1]), gpu_layers=int(found[2]), overrides=overrides, shares=shares
    )
