"""Two llama.cpp builds, verified and then timed in turn, with the evidence that a reviewer asks for."""

import dataclasses
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.accept.logits import closest
from tuner.commands import cache
from tuner.commands.upstream import builds, programs, speeds, verdicts
from tuner.commands.upstream.builds import Build
from tuner.commands.upstream.results import (
    BuildName,
    Comparison,
    ModelLogits,
    ModelName,
    ModelQuality,
    ModelSpeed,
    WrongResult,
)
from tuner.measure.served import ServedModel
from tuner.measure.worker.bench import Bench
from tuner.measure.worker.supervisor import SET_UP_SECONDS, Worker
from tuner.session.options import Options
from tuner.session.session import Request
from tuner.support import process, progress
from tuner.support.errors import InputError


@dataclass(frozen=True)
class Evidence:
    """What llama.cpp's own programs are to add."""

    ops: str | None = programs.OPS
    text: Path | None = None

    @classmethod
    def of(cls, ops: str | None, text: Path | None) -> "Evidence":
        return cls(None if ops == "none" else ops or programs.OPS, text)

    @property
    def tools(self) -> list[str]:
        return [*([programs.BACKEND_OPS] if self.ops else []), *([programs.PERPLEXITY] if self.text else [])]


def requests(options: Options, models: Sequence[str]) -> list[Request]:
    return [Request.of(dataclasses.replace(options, model=model)) for model in dict.fromkeys(models)]


def compare(before: Path, after: Path, models: Sequence[str], options: Options, evidence: Evidence) -> Comparison:
    """Each path is a source tree or a bundle."""
    if not models:
        raise InputError("To compare two llama.cpp trees or bundles, give at least one --model.")
    asked = requests(options, models)
    for path in (before, after):
        builds.check(path)
    if options.cmake and not (before.is_dir() and after.is_dir()):
        raise InputError("A bundle is already built: give --cmake to `tuner prepare` instead.")
    if evidence.text and not evidence.text.is_file():
        raise InputError(f"--text {evidence.text} is not a file.")
    if evidence.text and all(request.model.stand_in for request in asked):
        raise InputError("A stand-in has random weights and no tokenizer, so --text needs a real model beside it.")
    if before.is_dir() and after.is_dir() and not shutil.which("ccache"):
        progress.say("With ccache installed, the second tree would compile only the files that differ.")

    a, b = (builds.build(path, dataclasses.replace(options, tools=evidence.tools)) for path in (before, after))
    if evidence.text and not all(programs.has(build.built, programs.PERPLEXITY) for build in (a, b)):
        raise InputError(f"--text needs bundles from `tuner prepare --tool {programs.PERPLEXITY}`.")
    result = measured(a, b, asked, evidence)
    cache.trim()
    return result


def measured(a: Build, b: Build, asked: Sequence[Request], evidence: Evidence) -> Comparison:
    """A build that is wrong is not timed: skipping work is the easiest way to be fast."""
    served = [_served(a, request) for request in asked]
    firsts = _examined("A", a, asked, served, [None] * len(asked))
    seconds = _examined("B", b, asked, served, firsts)
    verified = _verified(a, b, asked, evidence, {"A": firsts, "B": seconds})
    if verified.is_wrong:
        return verified

    logits = [_logits(request, second) for request, second in zip(asked, seconds, strict=True)]
    types = {problem.type for second in seconds for problem in second.verified}
    checked = verified.model_copy(update={"logits": logits, "backend_ops": _backend_ops(a, b, evidence.ops, types)})
    if checked.is_wrong:
        return checked

    quality = [
        _quality(a, b, request, model, evidence.text)
        for request, model in zip(asked, served, strict=True)
        if evidence.text and not request.model.stand_in
    ]
    tests = {
        speeds.Test(model, *step): request
        for request, model, first in zip(asked, served, firsts, strict=True)
        for step in first.step_seconds.items()
    }
    return checked.model_copy(update={"quality": quality, "speeds": _speeds(a, b, tests)})


def model_names(asked: Sequence[Request]) -> list[ModelName]:
    return [ModelName(model=request.model.name, stand_in=bool(request.model.stand_in)) for request in asked]


def _served(build: Build, request: Request) -> ServedModel:
    """Both builds place the model as the first one would."""
    built, path = build.built, request.model.file().path
    return ServedModel(
        path, built.builder.backend.placed(request.placement, path, built.base.bin, built.setup.env, lambda: None)
    )


def _examined(
    side: str,
    build: Build,
    asked: Sequence[Request],
    served: Sequence[ServedModel],
    firsts: Sequence[verdicts.Examination | None],
) -> list[verdicts.Examination]:
    with progress.task(f"Verifying {side}"), Worker(build.built.setup) as worker:
        worker.setup = dataclasses.replace(worker.setup, target=str(worker.call(SET_UP_SECONDS, Bench.find_target)))
        return [
            verdicts.examine(worker, model, request.batches.main, first)
            for request, model, first in zip(asked, served, firsts, strict=True)
        ]


def _verified(
    a: Build, b: Build, asked: Sequence[Request], evidence: Evidence, sides: Mapping[str, list[verdicts.Examination]]
) -> Comparison:
    return Comparison(
        builds={"A": BuildName(name=a.name, revision=a.revision), "B": BuildName(name=b.name, revision=b.revision)},
        device=a.built.device.name,
        arch=a.built.device.arch,
        driver=a.built.device.driver,
        compiler=a.built.builder.compiler.version,
        models=model_names(asked),
        command=_command(a, asked, evidence),
        verified={side: len({p for one in found for p in one.verified}) for side, found in sides.items()},
        wrong=[
            WrongResult(
                build=side,
                model=request.model.name,
                problem=str(fault.problem) if fault.problem else None,
                detail=fault.detail,
            )
            for side, found in sides.items()
            for request, one in zip(asked, found, strict=True)
            for fault in one.faults
        ],
    )


def _logits(request: Request, second: verdicts.Examination) -> ModelLogits:
    logits = closest(second.logits)
    return ModelLogits(model=request.model.name, nmse=logits.nmse, bound=logits.bound, agree=logits.agree)


def _backend_ops(a: Build, b: Build, ops: str | None, types: set[str]) -> dict[str, programs.BackendOps]:
    """A is asked only to tell which of B's failures are new."""
    if not ops or not programs.has(b.built, programs.BACKEND_OPS):
        return {}
    with progress.task(f"Running {programs.BACKEND_OPS}"):
        found = {"B": programs.backend_ops(b.built, ops, types)}
        if found["B"].failures and programs.has(a.built, programs.BACKEND_OPS):
            found["A"] = programs.backend_ops(a.built, ops, types)
    return found


def _quality(a: Build, b: Build, request: Request, model: ServedModel, text: Path) -> ModelQuality:
    with progress.task(f"Measuring the perplexity of {request.model.name}"):
        found = programs.quality(a.built, b.built, model.path, request.placement.flags, text)
    return ModelQuality(model=request.model.name, commands=found.commands, **found.figures)


def _speeds(a: Build, b: Build, tests: Mapping[speeds.Test, Request]) -> list[ModelSpeed]:
    return [
        ModelSpeed(
            model=tests[test].model.name,
            test=test.name,
            before=speed.before,
            after=speed.after,
            ratio=speed.ratio.value,
            ci=(speed.ratio.low, speed.ratio.high),
            change=speed.change,
        )
        for test, speed in speeds.in_turn(a.built.setup, b.built.setup, list(tests)).items()
    ]


def _command(a: Build, asked: Sequence[Request], evidence: Evidence) -> str:
    command = ["tuner", "compare", "A", "B", "--arch", a.built.device.arch]
    command += [word for request in asked for word in ("--model", request.model.name)]
    command += ["--batch", ",".join(map(str, asked[0].batches.main))]
    command += [f"--cmake={option}" for option in a.cmake]
    command += ["--ops", evidence.ops or "none"] if evidence.ops != programs.OPS else []
    command += ["--text", evidence.text.name] if evidence.text else []
    command += ["--", *asked[0].placement.flags] if asked[0].placement.flags else []
    return process.quoted(command)
