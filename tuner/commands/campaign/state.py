"""What a campaign has done beyond its trials and records, kept in its output folder for a resume and for `status`."""

import contextlib
import json
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import pydantic
from filelock import FileLock, Timeout

from tuner.commands.campaign.file import Campaign
from tuner.commands.campaign.steps import Identity
from tuner.core.result import Result
from tuner.core.target import Target
from tuner.session.pace import Surveyed
from tuner.support import duration, output, paths, progress
from tuner.support.errors import InputError

FORMAT = 1
NAME = "campaign.json"
_RUNNING_LOCK, _STATE_LOCK = ".running.lock", ".state.lock"
_SAVE_EVERY_SECONDS = 3
_LONG_SET_UP_SECONDS = 30


def _or_none_at_all(value: Any, validate: pydantic.ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(value)
    except pydantic.ValidationError:
        return {}


class Track(pydantic.BaseModel):
    """One target's part. Models go by their names in `Campaign.models`, and problems by their keys."""

    identity: Identity
    surveys: Annotated[dict[str, Surveyed], pydantic.WrapValidator(_or_none_at_all)] = {}
    """No part of the format: those that another release cannot read are measured again."""
    opening: dict[str, int] = {}
    """How many trials each problem had when the campaign began."""
    settled: dict[str, int] = {}
    """And how many when it was last decided."""
    final_seconds: float | None = None
    """What the final checks took, once they have been run."""
    results: dict[str, str] = {}
    """The files in the target's folder that hold the runs' JSON."""
    failed: dict[str, str] = {}
    left: dict[str, str] = {}
    host: str = ""
    """Where the build is."""


class State(pydantic.BaseModel):
    format: int = FORMAT
    file: Path
    database: Path
    models: dict[str, str] = {}
    budget_seconds: float | None = None
    spent_seconds: float = 0
    until: str | None = None
    stop_at: float | None = None
    """The moment that `until` meant when the campaign began."""
    finished: bool = False
    activity: str = ""
    notes: list[str] = []
    tracks: dict[str, Track] = {}

    def seconds_left(self) -> float | None:
        limits = [self.budget_seconds and self.budget_seconds - self.spent_seconds]
        limits += [self.stop_at and self.stop_at - time.time()]
        return min((limit for limit in limits if limit is not None), default=None)


def read(folder: Path) -> State | None:
    if not (path := folder / NAME).is_file():
        return None
    try:
        # Windows cannot replace a file that is being read.
        with FileLock(folder / _STATE_LOCK):
            fields = json.loads(path.read_bytes())
        if fields["format"] > FORMAT:
            raise InputError(f"{path} has format {fields['format']}, and this tuner reads up to {FORMAT}. Upgrade it.")
        return State.model_validate(fields)
    except (ValueError, TypeError, KeyError):
        raise InputError(
            f"{path} exists and is not a campaign's state, so it was left as it is. Remove it or move it away to "
            "begin anew; the trials are kept."
        ) from None


def running(folder: Path) -> bool:
    try:
        with FileLock(folder / _RUNNING_LOCK, timeout=0):
            return False
    except Timeout:
        return True


def latest() -> Path | None:
    """The output folder of the campaign that was started last."""
    with contextlib.suppress(FileNotFoundError, ValueError, KeyError):
        return Path(json.loads(_latest_file().read_bytes())["output"])
    return None


def _latest_file() -> Path:
    return paths.user_data() / "latest-campaign.json"


def _write(path: Path, text: str) -> None:
    """Whole or not at all, across a power cut too."""
    with output.whole(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def _is_result(model: str, path: Path) -> bool:
    try:
        return bool(json.loads(path.read_bytes())["model"] == model)
    except (ValueError, TypeError, KeyError):
        return False


class Journal:
    """The state of the running campaign, for all of its threads."""

    def __init__(self, folder: Path, state: State, started: float) -> None:
        self.folder, self.state = folder, state
        self._lock, self._ticked = threading.RLock(), started

    @contextmanager
    def editing(self) -> Iterator[State]:
        with self._lock:
            self._tick()
            yield self.state
            with FileLock(self.folder / _STATE_LOCK):
                _write(self.folder / NAME, self.state.model_dump_json())

    def _tick(self) -> None:
        now = time.monotonic()
        self.state.spent_seconds += now - self._ticked
        self._ticked = now

    def deadline(self) -> float | None:
        """On time.time()."""
        with self._lock:
            self._tick()
            left = self.state.seconds_left()
        return None if left is None else time.time() + left

    def keep_run(self, target: Target, name: str, run: Result) -> str:
        """Gives the name of its file. With every trial in it, it is too large for the state."""
        stem = re.sub(r"[^\w.-]+", "-", run.model.removesuffix(".gguf"))[:100]
        path = self.folder / str(target) / f"{stem}-{name[:8]}.json"
        output.Kind("a result of this model", partial(_is_result, run.model)).check(path)
        _write(path, json.dumps(run.to_json()))
        return path.name

    def note(self, text: str, aloud: bool = True) -> None:
        """For now, and for the morning's report."""
        if aloud:
            progress.say(text)
        with self.editing() as state:
            state.notes = list(dict.fromkeys([*state.notes, text]))

    def discount_set_up(self, seconds: float) -> None:
        """A first build of llama.cpp can take longer than a whole budget that was meant for tuning."""
        with self.editing() as state:
            if long := state.budget_seconds and seconds > max(state.budget_seconds / 2, _LONG_SET_UP_SECONDS):
                state.spent_seconds = max(state.spent_seconds - seconds, 0)
        if long:
            self.note(f"Setting up took {duration.spelled(seconds)}, which is not counted against the budget.")

    def keep_time(self, ended: threading.Event) -> None:
        while not ended.wait(_SAVE_EVERY_SECONDS):
            # A full disk is for the campaign's own writes to report.
            with contextlib.suppress(OSError), self.editing():
                pass


def unfinished(campaign: Campaign) -> State | None:
    state = read(campaign.options.output)
    return state if state and not state.finished and state.database == campaign.database else None


@contextmanager
def opened(campaign: Campaign, started: float) -> Iterator[Journal]:
    """Goes on with the folder's unfinished campaign, under the file's present settings. `started` is monotonic."""
    folder = campaign.options.output
    folder.mkdir(parents=True, exist_ok=True)
    try:
        # `tuner status` holds it for a moment.
        lock = FileLock(folder / _RUNNING_LOCK).acquire(timeout=1)
    except Timeout:
        raise InputError(f"A campaign is already running in {folder}. `tuner status` shows it.") from None
    with lock:
        earlier = unfinished(campaign)
        notes = [f"Resumed after {duration.spelled(earlier.spent_seconds)} of work."] if earlier else []
        notes += campaign.passed_over.values()
        journal = Journal(folder, earlier or State(file=campaign.path, database=campaign.database), started)
        with journal.editing() as state:
            state.file, state.budget_seconds, state.notes = campaign.path, campaign.options.budget_seconds, notes
            state.models = {name: str(options.model) for name, options in campaign.models.items()}
            if state.until != campaign.until:
                state.until = campaign.until
                state.stop_at = duration.next_time(state.until, datetime.now()).timestamp() if state.until else None
        # It only spares `tuner status` an argument.
        with contextlib.suppress(OSError):
            _write(_latest_file(), json.dumps({"format": FORMAT, "output": str(folder)}))
        ended = threading.Event()
        clock = threading.Thread(target=journal.keep_time, args=(ended,), daemon=True)
        clock.start()
        try:
            yield journal
        finally:
            ended.set()
            clock.join()
