"""Real campaigns on the CPU, for the tests that start, watch and kill them."""

import contextlib
import time

import psutil


def survivors(processes, seconds=10):
    """Those that still run after a while. They are then killed, so that a failing test leaves nothing behind."""
    deadline = time.monotonic() + seconds
    while (alive := list(filter(_runs, processes))) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in alive:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    return alive


def _runs(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
