"""Runs and sessions on real llama.cpp, for the tests that need one."""

import dataclasses
import os
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import faulty
import pytest
import yaml

from tuner.core.records import Outcome
from tuner.measure.worker.bench import Bench
from tuner.measure.worker.supervisor import Worker
from tuner.session import start
from tuner.session.options import Options
from tuner.session.session import MeasuredModel, Session
from tuner.targets import hardware
from tuner.targets.backends.registry import BACKENDS

# With a bundle from `tuner prepare`, the GPU tests need not build llama.cpp.
_BUNDLE = os.environ.get("TUNER_TEST_BUNDLE")
GPU_BUNDLE = Path(_BUNDLE).absolute() if _BUNDLE else None

_DEVICE = hardware.choose(None, None)[0]
needs_gpu = pytest.mark.skipif(BACKENDS[_DEVICE.backend].last_resort, reason="no GPU was found")
BOTH = ["cpu", pytest.param("gpu", marks=needs_gpu)]


def options(where, folder, batches="1", **more):
    place = {"arch": "cpu"} if where == "cpu" else {"bundle": GPU_BUNDLE}
    return Options(database=folder / "tuning.db", output=folder / "tuned", batches=batches, **place, **more)


def backend_of(where):
    return BACKENDS["cpu" if where == "cpu" else _DEVICE.backend]


@dataclasses.dataclass(frozen=True)
class Run(MeasuredModel):
    session: Session


@contextmanager
def opened(options):
    with start.opened(options) as (session, model):
        yield Run(**vars(model), session=session)


def with_database(session, opened):
    return dataclasses.replace(session, store=dataclasses.replace(session.store, database=opened))


def with_runner(session, **parts):
    return dataclasses.replace(session, runner=dataclasses.replace(session.runner, **parts))


@contextmanager
def with_faulty_solver(where):
    backend = backend_of(where)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "solvers", (*backend.solvers, faulty.CPU if where == "cpu" else faulty.GPU))
        yield


def keep_weights_warm(patch, cache_bytes=1 << 20):
    """Outrunning the real cache takes most of a test's time, and changes nothing where stock is slowed on purpose."""
    setup = start.Setup
    patch.setattr(start, "Setup", lambda *fields: dataclasses.replace(setup(*fields), cache_bytes=cache_bytes))


def faulty_space(where, folder, faults):
    names = faulty.CPU_FAULTS if where == "cpu" else faulty.GPU_FAULTS
    device, space = hardware.choose("cpu" if where == "cpu" else None, None)
    numbers = [names.index(fault) for fault in faults]
    content = {
        "backend": space.backend,
        "architectures": {device.arch: space.architectures[device.arch].model_dump(exclude_none=True)},
        "solvers": {
            "faulty": {"trials": 20, "parameters": {"fault": numbers}, "first": [{"fault": n} for n in numbers]}
        },
    }
    path = folder / "faulty.yaml"
    path.write_text(yaml.safe_dump(content))
    return path


def only(run, problem_filter):
    """The run, with just the jobs whose problem passes the filter."""
    jobs = [job for job in run.workload.jobs if problem_filter(job.problem)]
    return dataclasses.replace(run.workload, jobs=jobs)


def trial(session, problem, kernel):
    return session.trials.run(problem, kernel, session.builder.build([kernel])[kernel])


def faults(session, problems, configs):
    pairs = [(problem, solver.kernel(problem, values)) for problem in problems for solver, values in configs]
    found = []
    for (problem, _), kernel in zip(pairs, session.builder.loadables([kernel for _, kernel in pairs]), strict=True):
        verdict = session.runner.guarded(lambda p=problem, k=kernel: session.worker.call(120, Bench.verify_alone, p, k))
        if verdict.outcome != Outcome.OK:
            found.append(f"{problem}, {kernel.name}: {verdict.detail}")
    print(*found, sep="\n")
    return "\n".join(found)


def sanitized(session, folder, pairs):
    """The sanitizer's report on kernels that run on buffers of exactly their tensors' sizes."""
    sanitizer = shutil.which("compute-sanitizer") or pytest.skip("compute-sanitizer is not installed")
    log = folder / "sanitizer.log"
    launcher = (sanitizer, "--log-file", str(log), "--padding", "256", "--report-api-errors", "no", sys.executable)
    with Worker(dataclasses.replace(session.worker.setup, python=launcher)) as worker:
        verdicts = [
            session.runner.guarded(lambda p=p, k=k: worker.call(300, Bench.verify_alone, p, k, 0)) for p, k in pairs
        ]
        worker.finish()
    return {verdict.outcome for verdict in verdicts}, log.read_text()


def assert_sanitized(session, folder, pairs):
    outcomes, report = sanitized(session, folder, pairs)
    assert (outcomes, "ERROR SUMMARY: 0 errors" in report) == ({Outcome.OK}, True), report
