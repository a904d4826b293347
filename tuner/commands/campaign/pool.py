"""The devices of one target, and whose fault it is when a step fails."""

import dataclasses
import errno
import platform
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from tuner import database
from tuner.build import tuned
from tuner.commands import reports
from tuner.commands.campaign.file import Campaign
from tuner.commands.campaign.folder import TELEMETRY
from tuner.commands.campaign.steps import CampaignDevice, Identity, Step, require_the_device
from tuner.database import Database
from tuner.session import start
from tuner.support import paths, progress
from tuner.support.errors import MachineFault, TunerError
from tuner.targets.backends.interface import Device

R = TypeVar("R")

# After a write has failed, its scratch files are gone again.
_NEARLY_FULL_BYTES = 64 << 20


class StepFailed(TunerError):
    """The machine is sound, so the other steps go on."""


class DeviceGone(MachineFault):
    pass


class DiskFull(MachineFault):
    pass


class DevicePool(Protocol):
    @property
    def identity(self) -> Identity: ...

    def size(self) -> int: ...

    def do(self, step: Step[R]) -> R:
        """On a free device. Raises DeviceGone when the target has none left."""


@dataclass(frozen=True)
class LocalDevice:
    """One device, driven from this process."""

    campaign: Campaign
    prepared: CampaignDevice

    @property
    def identity(self) -> Identity:
        return self.prepared.identity

    def size(self) -> int:
        return 1

    def do(self, step: Step[R]) -> R:
        with watching_the_disks(self.campaign), database.opened(self.campaign.database) as store:
            return perform(self.campaign, self.prepared, step, store)


def set_up(campaign: Campaign, device: Device) -> CampaignDevice:
    progress.say(f"Setting up {device.name} ({device.arch}, device {device.index})")
    exact = dataclasses.replace(campaign.build_options(), arch=device.arch, backend=device.backend, device=device.index)
    built = start.build(exact)
    built = dataclasses.replace(built, space=campaign.changed(built.space))
    with database.scratch() as store, built.session(store) as session:
        identity, seconds = Identity(session.store.target, session.store.provenance), session.start_seconds
    telemetry = campaign.options.output / str(identity.target) / f"telemetry-{platform.node()}-{device.index}.csv"
    TELEMETRY.check(telemetry)
    tuned.check_folder(telemetry.parent)
    reports.check_report(telemetry.parent)
    telemetry.parent.mkdir(parents=True, exist_ok=True)
    return CampaignDevice(built, identity, seconds, telemetry)


def perform(campaign: Campaign, prepared: CampaignDevice, step: Step[R], store: Database) -> R:
    """Every step has its own session, and so a fresh allowance of device resets."""
    with ExitStack() as stack:
        with _needing_the_device():
            session = stack.enter_context(prepared.built.session(store, prepared.telemetry))
        warnings = session.warnings
        warnings[:] = dict.fromkeys([*prepared.warnings, *warnings])
        stack.callback(lambda: prepared.warnings.extend(set(warnings) - set(prepared.warnings)))
        try:
            with watching_the_disks(campaign):
                return step(prepared, session)
        except DiskFull:
            raise
        except (TunerError, OSError, MemoryError) as error:
            with _needing_the_device():
                require_the_device(session)
            raise StepFailed(str(error)) from None


@contextmanager
def _needing_the_device() -> Iterator[None]:
    try:
        yield
    except TunerError as error:
        raise DeviceGone(str(error)) from None


@contextmanager
def watching_the_disks(campaign: Campaign) -> Iterator[None]:
    """A full disk shows as a failure of whatever wrote last: SQLite, a compiler, a copy."""
    try:
        yield
    except DiskFull:
        raise
    except (TunerError, OSError) as error:
        folders = campaign.database.parent, campaign.options.output, paths.cache(), Path(tempfile.gettempdir())
        free = {folder: shutil.disk_usage(folder).free for folder in folders if folder.is_dir()}
        fullest = min(free, key=free.__getitem__)
        if free[fullest] > _NEARLY_FULL_BYTES and getattr(error, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise DiskFull(
            f"The disk is full at {getattr(error, 'filename', None) or fullest}. All finished work is kept. "
            "Free some space (`tuner cache` shows the tuner's share), and the same command goes on from there."
        ) from None
