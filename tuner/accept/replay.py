"""A record, read back from its stored form and run alone in a new process.

In a long-lived worker, a kernel that leaves work undone can inherit it from the one before.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tuner.core.loadable import Loadable
from tuner.core.records import Measurement, Outcome, Record
from tuner.database.rows import from_row, to_row
from tuner.measure.runner import Runner
from tuner.measure.worker.bench import Bench
from tuner.measure.worker.supervisor import SET_UP_SECONDS, Died, Setup, Worker, timeout_for
from tuner.support import process
from tuner.support.errors import MachineFault

_SECONDS = 2.0
_MOST_AT_ONCE = 16
# Of the device's memory. The problem's own are taken as float16.
_PROCESS_BYTES, _BYTES_PER_VALUE = 1 << 30, 2


def most_at_once() -> int:
    return min(process.usable_cores(), _MOST_AT_ONCE)


def alone(runner: Runner, record: Record) -> Measurement:
    [kernel] = _kernels(runner, [record])
    runner.worker.stop()
    with runner.worker as fresh:
        return runner.guarded(partial(_verified, fresh, record, kernel))


def side_by_side(runner: Runner, records: Sequence[Record]) -> list[Measurement]:
    """Starting a process takes most of the time, and nothing is timed, so several run side by side."""
    if len(records) < 2:
        return [alone(runner, record) for record in records]
    free = runner.again_if_lost(partial(runner.worker.call, SET_UP_SECONDS, Bench.free_bytes))
    runner.worker.stop()
    room = free // (_PROCESS_BYTES + _BYTES_PER_VALUE * max(record.problem.values for record in records))
    with ThreadPoolExecutor(max(min(most_at_once(), room), 1)) as pool:
        beside = list(pool.map(partial(_beside_others, runner.worker.setup), records, _kernels(runner, records)))
    return [verdict or alone(runner, record) for verdict, record in zip(beside, records, strict=True)]


def _beside_others(setup: Setup, record: Record, kernel: Loadable) -> Measurement | None:
    """None for a fault that may be another process's: a lost device, or a lack of memory."""
    try:
        with Worker(setup) as fresh:
            return _verified(fresh, record, kernel)
    except Died as error:
        return Measurement(Outcome.FAILED, str(error))
    except (MachineFault, MemoryError):
        return None


def _kernels(runner: Runner, records: Sequence[Record]) -> list[Loadable]:
    stored = [from_row(*to_row(record)) for record in records]
    return runner.builder.loadables([runner.builder.kernel(record.problem, *record.best.choice) for record in stored])


def _verified(worker: Worker, record: Record, kernel: Loadable) -> Measurement:
    timeout = timeout_for(_SECONDS + (1 + len(record.problem.samples)) * record.stock.time_us / 1e6)
    return worker.call(timeout, Bench.verify_alone, record.problem, kernel)
