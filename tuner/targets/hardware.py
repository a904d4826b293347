"""Which device to tune, and with which search space."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tuner.support.errors import InputError, unknown
from tuner.targets.backends.interface import Backend, Device
from tuner.targets.backends.registry import BACKENDS, by_preference
from tuner.targets.spaces import space as spaces
from tuner.targets.spaces.space import Space


def choose(
    arch: str | None, index: int | None, space_file: Path | None = None, backend: str | None = None
) -> tuple[Device, Space]:
    """With no `arch`, the best device present, which without a GPU is the CPU."""
    if arch is None:
        device = preferred(_present(backend_named(backend), f"--backend {backend}") if backend else usual(), index)
        if not space_file and not any(device.arch in space.architectures for space in spaces.installed().values()):
            raise InputError(
                f"There is no search space for {_label(device)}. Give one with --space, or use --arch cpu."
            )
        return device, spaces.select(device.arch, space_file)[0].on(device.facts)

    space, ids = select(arch, space_file, backend)
    present = _present(BACKENDS[space.backend], f"--arch {arch}")
    matching = [device for device in present if device.arch in ids]
    device = _pick(present if index is not None else matching or present, index)
    if device.arch not in ids:
        raise InputError(f"--arch {arch} is not the device present, {_label(device)}. Use --arch {device.arch}.")
    return device, space.on(device.facts)


def select(arch: str | None, space_file: Path | None = None, backend: str | None = None) -> tuple[Space, list[str]]:
    """The space and the ids that the options stand for. With an `arch`, no device need be here."""
    if arch is None:
        if backend and backend_named(backend).any_vendor and not BACKENDS[backend].devices():
            return spaces.select(f"{backend}_generic", space_file)
        return spaces.select(choose(None, None, space_file, backend)[0].arch, space_file)
    if backend:
        return spaces.select(_as_known_to(backend_named(backend), arch), space_file)
    own = spaces.select(arch, space_file)
    if not (space_file or BACKENDS[own[0].backend].has_its_sdk()):
        for other in (one for one in BACKENDS.values() if one.any_vendor):
            with suppress(InputError):
                instead = spaces.select(_as_known_to(other, arch))
                if any(device.arch in instead[1] and not device.software for device in other.devices()):
                    return instead
    return own


def usual() -> list[Device]:
    """Those that count unless a backend is named. A vendor's own backend goes first, if its SDK is here."""
    own = [device for backend in by_preference() if not backend.any_vendor for device in backend.devices()]
    last = [device for device in own if BACKENDS[device.backend].last_resort]
    ready = [device for device in own if device not in last and BACKENDS[device.backend].has_its_sdk()]
    if not all(device.integrated for device in ready):
        return own
    others = [d for backend in BACKENDS.values() if backend.any_vendor for d in backend.devices() if not d.software]
    return [*others, *last] if any(not (ready and device.integrated) for device in others) else own


def every(
    arch: str | None, indices: Sequence[int] = (), space_file: Path | None = None, backend: str | None = None
) -> list[Device]:
    """The numbered devices, or else all that can be tuned: integrated GPUs only where there is no other."""
    if indices:
        return [choose(arch, index, space_file, backend)[0] for index in dict.fromkeys(indices)]
    best, space = choose(arch, None, space_file, backend)
    if BACKENDS[best.backend].last_resort:
        return [best]
    usable = [space] if space_file else spaces.installed().values()
    ids = select(arch, space_file, backend)[1] if arch else [exact for one in usable for exact in one.architectures]
    found = BACKENDS[best.backend].devices() if arch or backend else usual()
    gpus = [device for device in found if not BACKENDS[device.backend].last_resort]
    return [device for device in gpus if device.arch in ids and device.integrated == best.integrated]


def preferred(devices: list[Device], index: int | None = None) -> Device:
    return _pick([device for device in devices if not BACKENDS[device.backend].last_resort] or devices, index)


def backend_named(backend: str) -> Backend:
    if backend not in BACKENDS:
        raise unknown("backend", backend, BACKENDS)
    return BACKENDS[backend]


def _as_known_to(backend: Backend, arch: str) -> str:
    """The same cards have another family in each backend."""
    try:
        space = spaces.select(arch)[0]
    except InputError:
        # The user's own space may have it.
        return arch
    if space.backend == backend.name:
        return arch
    for other in spaces.installed().values():
        if other.backend == backend.name and space.family in other.also_for:
            return other.family
    raise InputError(f"--arch {arch} is for --backend {space.backend}, and {backend.name} has no space for its cards.")


def _present(backend: Backend, option: str) -> list[Device]:
    if not (present := backend.devices()):
        example = option if backend.any_vendor or option.startswith("--arch") else "--arch CARD"
        raise InputError(
            f"{option} needs its device, and no {backend.device_kind} was found. "
            f"{''.join(f'{note} ' for note in backend.notes())}"
            f"`tuner plan {example} --model MODEL` works without one; `tuner doctor` shows what is here."
        )
    return present


def _pick(devices: list[Device], index: int | None) -> Device:
    if index is None:
        # An integrated GPU borrows system memory, and may report more than the card beside it.
        return min(devices, key=lambda device: (device.software, device.integrated, -device.memory_bytes))
    numbered = [device for device in devices if device.index == index]
    if len(numbered) > 1:
        raise InputError(f"--device {index} could be {' or '.join(map(_label, numbered))}. Give --arch as well.")
    if numbered:
        return numbered[0]
    listed = "; ".join(f"{device.index}: {_label(device)}" for device in devices)
    raise InputError(f"There is no --device {index}. Present are {listed}.")


def _label(device: Device) -> str:
    return f"{device.name} ({device.arch})"
