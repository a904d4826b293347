"""A server line that chooses its GPUs. Each kind of card gets a run, with the model shared out as the line has it."""

import dataclasses
from collections.abc import Sequence

from tuner.session.options import Options
from tuner.support.errors import InputError
from tuner.targets.backends.interface import Device
from tuner.targets.backends.registry import BACKENDS


def by_card(options: Options) -> list[Options]:
    """A line that says nothing of devices is tuned on one, which the printed command then selects."""
    sharing = options.sharing
    if options.device is not None and (sharing.names_devices or sharing.on_the_cpu):
        raise InputError("--device and llama.cpp's -dev, -ts or -mg both choose devices. Give one of them.")
    if sharing.on_the_cpu:
        return [dataclasses.replace(options, backend=options.backend or "cpu")]
    if options.device is not None or not (sharing.names_devices or sharing.mode == "layer"):
        return [options]
    present = _named(options, sharing.names) if sharing.names else _usual(options)
    names, shares = sharing.among(list(present))
    used = tuple(present[name] for name in names)
    kinds = {(one.name, one.driver, one.arch, one.compute_units): one for one in reversed(used)}
    budget = options.budget_seconds and options.budget_seconds / len(kinds)
    whole = dataclasses.replace(options, budget_seconds=budget, split=used if len(used) > 1 else (), shares=shares)
    runs = [dataclasses.replace(whole, backend=device.backend, device=device.index) for device in kinds.values()]
    # A card that cannot be tuned is refused before the first is.
    for run in runs:
        run.chosen()
    return runs


def _usual(options: Options) -> dict[str, Device]:
    """llama.cpp takes integrated GPUs only where there is no other."""
    best = options.chosen()[0]
    return {
        one.unpinned.ggml_name: one for one in BACKENDS[best.backend].devices() if one.integrated == best.integrated
    }


def _named(options: Options, names: Sequence[str]) -> dict[str, Device]:
    backends = (one for one in BACKENDS.values() if not one.last_resort and options.backend in (None, one.name))
    known = {device.unpinned.ggml_name.lower(): device for backend in backends for device in backend.devices()}
    if missing := [name for name in names if name.lower() not in known]:
        listed = ", ".join(f"{one.unpinned.ggml_name} ({one.name})" for one in known.values()) or "no GPU"
        raise InputError(f"-dev names {missing[0]!r}, and here there is {listed}.")
    if len({known[name.lower()].backend for name in names}) > 1:
        raise InputError("-dev names devices of two backends, and a build has one. Vulkan serves any mix of cards.")
    return {name.lower(): known[name.lower()] for name in names}
