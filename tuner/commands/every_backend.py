"""`tuner run --backend all`: a run on each backend that has a GPU here, and which of them is faster."""

import dataclasses

from tuner.commands import run as running
from tuner.core.result import Result, Runs
from tuner.measure.served import test_name
from tuner.session import serving
from tuner.session.options import Options
from tuner.session.session import Request
from tuner.support import progress
from tuner.support.errors import InputError, TunerError
from tuner.targets.backends.registry import BACKENDS

ALL = "all"


def run(options: Options) -> Runs:
    """Each gets a folder of its name in the output folder. One that fails does not cost the others."""
    if options.bundle or options.space or options.device is not None:
        raise InputError("--bundle, --space and --device are for one backend, so they do not go with --backend all.")
    present = [name for name, backend in BACKENDS.items() if not backend.last_resort and backend.devices()]
    if not present:
        raise InputError("--backend all compares the backends of a GPU, and none was found. See `tuner doctor`.")
    request = Request.of(serving.followed(dataclasses.replace(options, backend=present[0]))[0])
    results: dict[str, Result] = {}
    faults: dict[str, TunerError] = {}
    for name in present:
        progress.say(f"Backend: {name}")
        try:
            results[name] = running.run(dataclasses.replace(options, backend=name, output=options.output / name))
        except TunerError as error:
            faults[name] = error
    if not results:
        kind = InputError if all(isinstance(error, InputError) for error in faults.values()) else TunerError
        raise kind("\n".join(f"{name}: {error}" for name, error in faults.items()))
    tests = [test_name(batch, request.placement) for batch in request.batches.main]
    return Runs(results=results, left_out={name: str(error) for name, error in faults.items()}, main_tests=tests)
