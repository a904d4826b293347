"""A campaign, from its file to its report."""

import contextlib
import importlib.util
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime
from functools import partial

from wakepy import keep

from tuner import database
from tuner.commands import cache, reports
from tuner.commands.campaign import folder, pool, state, status
from tuner.commands.campaign.file import Campaign
from tuner.commands.campaign.schedule import Schedule
from tuner.commands.campaign.state import Journal
from tuner.support import progress
from tuner.support.errors import InputError, TunerError
from tuner.targets import hardware
from tuner.targets.backends.interface import Device

_reporting = threading.Lock()


def run(campaign: Campaign, scheduler: str | None, started: float) -> status.Status:
    """`started` is when the budget began to count, on time.monotonic()."""
    devices = _checked_devices(campaign, scheduler)
    with ExitStack() as stack:
        # Batch systems and shutdowns end a job with this signal.
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        stack.enter_context(pool.watching_the_disks(campaign))
        journal = stack.enter_context(state.opened(campaign, started))
        stack.enter_context(progress.copied_to(partial(_log, journal)))
        if not stack.enter_context(keep.running(on_fail="pass")).active:
            progress.say("This system offers no way to keep the machine awake. If it sleeps when idle, turn that off.")
        for note in journal.state.notes:
            progress.say(note)
        cache.trim()
        report = partial(_report, journal)
        try:
            whole = _work(campaign, journal, devices, scheduler, report)
        except KeyboardInterrupt:
            progress.say("Interrupted.")
            raise TunerError("Finished builds and trials are kept; the same command goes on from there.") from None
        except TunerError as error:
            with contextlib.suppress(OSError):
                journal.note(f"The campaign stopped: {error}", aloud=False)
                report()
            raise
        with journal.editing() as ending:
            for track in ending.tracks.values():
                absent = set(ending.models) - {*track.results, *track.failed, *track.left}
                track.left |= dict.fromkeys(absent, "No device of this target took part since the resume.")
        report()
        with journal.editing() as ending:
            ending.finished = whole
    cache.trim()
    return status.of(journal.folder)


def _checked_devices(campaign: Campaign, scheduler: str | None) -> list[Device]:
    """Refuses what it can before any work. A cluster's devices and files are for its workers to judge."""
    options, devices = campaign.options, []
    cache.cap()
    database.check(campaign.database)
    folder.check(options.output)
    if not state.unfinished(campaign):
        campaign.check_start(files_here=not scheduler)
    if not scheduler:
        devices = campaign.present()
        for device in devices:
            campaign.changed(hardware.choose(device.arch, device.index, options.space, device.backend)[1])
    if (scheduler or len(devices) > 1) and not importlib.util.find_spec("distributed"):
        raise InputError("Several devices need `pip install distributed`. Or choose one in the campaign: `devices: 0`.")
    return devices


def _work(
    campaign: Campaign, journal: Journal, devices: list[Device], scheduler: str | None, report: Callable[[], None]
) -> bool:
    def schedule(workers: pool.DevicePool) -> bool:
        return Schedule(campaign, journal, workers, report).run()

    if len(devices) == 1:
        started = time.monotonic()
        prepared = pool.set_up(campaign, devices[0])
        journal.discount_set_up(time.monotonic() - started)
        return schedule(pool.LocalDevice(campaign, prepared))

    from tuner.commands.campaign import cluster, link

    with link.connected(scheduler, len(devices)) as connection:
        return cluster.Cluster(campaign, journal, connection, local=not scheduler).run(schedule)


def _log(journal: Journal, line: str) -> None:
    journal.state.activity = line
    with contextlib.suppress(OSError), (journal.folder / folder.LOG_NAME).open("a", encoding="utf-8") as log:
        log.write(f"{datetime.now():%Y-%m-%d %H:%M:%S} {line}\n")


def _report(journal: Journal) -> None:
    targets = list(journal.state.tracks)
    with _reporting:
        for target in [None, *targets] if len(targets) > 1 else [None]:
            runs, remarks = status.for_report(journal.folder, target)
            reports.write(runs, journal.folder / (target or ""), remarks)
