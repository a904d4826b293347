"""Records on the device again, each alone in a fresh process."""

import dataclasses
from collections.abc import Iterator, Sequence

from tuner import database
from tuner.accept.replay import alone
from tuner.build.candidates import Compiled, Refused, require_a_working_compiler
from tuner.core.records import Measurement, Outcome, Record, Replay, Trial
from tuner.core.target import Target
from tuner.session import start
from tuner.session.options import Options
from tuner.session.session import Session
from tuner.support import progress
from tuner.support.errors import TunerError
from tuner.targets.backends.interface import Device
from tuner.targets.backends.registry import BACKENDS


def may_be(target: Target, device: Device) -> bool:
    return target.backend == device.backend and BACKENDS[device.backend].may_be(target, device)


def replay(
    store: database.Database, options: Options, records: Sequence[Record]
) -> Iterator[tuple[Record, Measurement]]:
    """Those of the device's own target, with their verdicts, which are also written. Quarantined is no verdict."""
    built = start.build(options if options.bundle else dataclasses.replace(options, tools=()))
    for threads in sorted({built.builder.backend.threads(r.target) or built.setup.threads for r in records}):
        setup = dataclasses.replace(built.setup, threads=threads)
        with (
            dataclasses.replace(built, setup=setup).session(store) as session,
            progress.task("Replaying the records") as update,
        ):
            own = [record for record in records if record.target == session.store.target]
            kernels = session.builder.table(own)
            compiled = session.builder.build(kernels.values())
            require_a_working_compiler(compiled, least=4)
            for done, record in enumerate(own, 1):
                verdict = _verdict(session, record, compiled[kernels[record.problem]])
                if verdict.outcome != Outcome.QUARANTINED:
                    _write(session, record, verdict)
                update(done / len(own))
                yield record, verdict


def _verdict(session: Session, record: Record, built: Compiled | Refused) -> Measurement:
    """A range is tried at both ends."""
    if isinstance(built, Refused):
        if not session.store.has_the_code_of(record):
            why = f"it was made with other kernel sources, and does not compile with these: {built.complaint}"
            return Measurement(Outcome.QUARANTINED, why)
        return Measurement(Outcome.FAILED, f"it does not compile: {built.complaint}")
    problem = record.problem
    if problem.values > 8 * session.device.memory_bytes:
        return Measurement(Outcome.QUARANTINED, "its weights do not fit the device")
    for size in dict.fromkeys([problem.sizes[-1], problem.sizes[0]]):
        try:
            verdict = alone(session.runner, dataclasses.replace(record, problem=problem.at(size)))
        except MemoryError as error:
            return Measurement(Outcome.QUARANTINED, f"the device has no memory for it: {error}")
        if verdict.outcome != Outcome.OK:
            try:
                # Where stock fails as well, the config is not to blame.
                session.runner.open(problem.at(size))
            except TunerError as error:
                return Measurement(Outcome.QUARANTINED, str(error))
            where = f"at a {problem.axis} of {size}, " if size > 1 else ""
            return dataclasses.replace(verdict, detail=where + verdict.detail)
    return verdict


def _write(session: Session, record: Record, verdict: Measurement) -> None:
    # Being right with other kernel sources does not show that it is still fast, which a run must.
    passed = Replay.PASSED if session.store.has_the_code_of(record) else Replay.PENDING
    with session.store.database.transaction():
        if verdict.outcome == Outcome.WRONG:
            session.trials.keep(Trial(record.problem.tuned_at, *record.best.choice, verdict))
        state = passed if verdict.outcome == Outcome.OK else Replay.FAILED
        # A pass in this tree takes nothing from what was shown in another.
        news = state != record.replay and (state, record.replay) != (Replay.PENDING, Replay.PASSED)
        if news and session.store.record(record.problem) == record:
            session.store.database.records.set_replay(record, state)
