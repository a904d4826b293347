"""Samples a GPU and the host on a thread of its own."""

import collections
import csv
import dataclasses
import statistics
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import psutil

from profiler.telemetry.sensor import Reading, Sensor

PERIOD_SECONDS = 0.1
_KEPT_SAMPLES = 6000
_FIGURES = [field.name for field in dataclasses.fields(Reading) if field.name not in ("throttled", "processes")]
_TITLES = ["time_ns", "unix_time", *_FIGURES, "host_utilisation", "host_memory_bytes", "disturbance"]


@dataclass(frozen=True)
class Sample:
    time_ns: int
    """On the clock of time.perf_counter_ns, like a trace."""
    watts: float | None
    disturbance: str


class Monitor:
    """Without a sensor it has only the host's figures to write, and never sees a disturbance."""

    def __init__(self, sensor: Sensor | None) -> None:
        self._sensor = sensor
        self._samples: collections.deque[Sample] = collections.deque(maxlen=_KEPT_SAMPLES)

    def disturbance(self, since_ns: int) -> str:
        """What held the GPU back at some time since then, if anything did. The latest sample always counts."""
        samples = self._samples.copy()
        while samples:
            if (sample := samples.pop()).disturbance or sample.time_ns < since_ns:
                return sample.disturbance
        return ""

    def watts(self, since_ns: int = 0) -> float | None:
        readings = [sample.watts for sample in self._samples.copy() if sample.time_ns >= since_ns and sample.watts]
        return statistics.fmean(readings) if readings else None

    @contextmanager
    def running(self, file: Path | None = None, samples_per_row: int = 1) -> Iterator[None]:
        """Rows are appended to `file`."""
        with ExitStack() as stack:
            if file or self._sensor:
                text = stack.enter_context(file.open("a", 1, "utf-8", newline="")) if file else None
                if text and not text.tell():
                    csv.writer(text).writerow(_TITLES)
                stop = threading.Event()
                thread = threading.Thread(target=self._sample, args=(stop, text, samples_per_row), daemon=True)
                thread.start()
                stack.callback(thread.join)
                stack.callback(stop.set)
            yield

    def _sample(self, stop: threading.Event, text: TextIO | None, samples_per_row: int) -> None:
        # The first call only starts the interval.
        psutil.cpu_percent()
        taken = 0
        while not stop.wait(PERIOD_SECONDS):
            reading = self._sensor.read() if self._sensor else Reading()
            throttled = reading.throttled and f"throttling, from {reading.throttled}"
            sample = Sample(time.perf_counter_ns(), reading.watts, throttled or _intruder(reading.processes))
            self._samples.append(sample)
            if text and taken % samples_per_row == 0:
                host = psutil.cpu_percent() / 100, psutil.virtual_memory().used
                figures = [time.time(), *(getattr(reading, name) for name in _FIGURES), *host]
                rounded = (None if figure is None else round(figure, 3) for figure in figures)
                # A full disk is reported when the file is closed.
                with suppress(OSError):
                    csv.writer(text).writerow([sample.time_ns, *rounded, sample.disturbance])
            taken += 1


def _intruder(processes: Mapping[int, bool]) -> str:
    """In a container the driver may give the host's ids. Then none of them is known as ours, and none is blamed."""
    if len(processes) < 2 or not any(processes.values()):
        return ""
    ours = set(filter(_is_ours, processes))
    others = [pid for pid, busy in processes.items() if busy and pid not in ours and psutil.pid_exists(pid)]
    return "another process on the GPU" if ours and others else ""


def _is_ours(pid: int) -> bool:
    try:
        process = psutil.Process(pid)
        return psutil.Process() in (process, *process.parents())
    except psutil.Error:
        return False
