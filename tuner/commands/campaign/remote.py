"""What runs in a Dask worker. All that a task has to say, its result too, goes in order through one Dask queue."""

import contextlib
import dataclasses
import pickle
import platform
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import distributed

from tuner import database
from tuner.commands.campaign import pool
from tuner.commands.campaign.file import Campaign
from tuner.commands.campaign.mirror import Seed, Watched
from tuner.commands.campaign.steps import CampaignDevice, Identity, Step
from tuner.support import process, progress
from tuner.support.errors import TunerError
from tuner.targets.backends.interface import Device

R = TypeVar("R")

_prepared: dict[str, tuple[Campaign, CampaignDevice]] = {}


class _Cancelled(BaseException):
    pass


@dataclass(frozen=True)
class Done:
    value: Any = None
    error: TunerError | None = None


@dataclass(frozen=True)
class Machine:
    host: str
    devices: list[Device]


class Outbox:
    def __init__(self, name: str) -> None:
        self._worker = distributed.get_worker()
        self._task = self._worker.state.tasks[name]
        self.queue = distributed.Queue(name, self._worker.client)

    def check(self, _: object) -> None:
        """Dask cannot stop a running task. It only marks it, when its client cancels it or dies."""
        if self._task.state == "cancelled":
            raise _Cancelled

    def send(self, message: object) -> None:
        self.queue.put(pickle.dumps((self._worker.address, message)))
        self.check(message)


Task = Callable[[Outbox], R]


def serve(name: str, task: bytes) -> None:
    outbox = Outbox(name)
    with contextlib.suppress(_Cancelled), contextlib.closing(outbox.queue), progress.copied_to(outbox.send, only=True):
        # It tells the campaign which worker has the task.
        outbox.send(None)
        try:
            done = Done(pickle.loads(task)(outbox))
        except TunerError as error:
            done = Done(error=error)
        except OSError as error:
            done = Done(error=pool.DeviceGone(str(error)))
        outbox.send(done)


def look(campaign: Campaign, _: Outbox) -> Machine:
    return Machine(platform.node(), campaign.present())


def set_up(run: str, campaign: Campaign, device: Device, neighbours: int, now: float, _: Outbox) -> Identity:
    lead = time.time() - now
    process.share_cores(neighbours)
    with pool.watching_the_disks(campaign):
        prepared = dataclasses.replace(pool.set_up(campaign, device), clock_lead=lead)
    _prepared[run] = campaign, prepared
    return prepared.identity


async def offer(resource: str, amount: int, dask_worker: distributed.Worker) -> None:
    await dask_worker.set_resources(**{resource: amount})


def perform(run: str, step: Step[R], seed: Seed | None, outbox: Outbox) -> R:
    """With no seed the worker is on the campaign's machine, which a config may crash, so it writes directly."""
    campaign, prepared = _prepared[run]
    opened = database.scratch() if seed else database.opened(campaign.database)
    with pool.watching_the_disks(campaign), opened as store:
        if seed:
            seed.plant(store)
        watched = cast(database.Database, Watched(store, outbox.send if seed else outbox.check))
        return pool.perform(campaign, prepared, step, watched)
