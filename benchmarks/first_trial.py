"""The compile time ahead of a GPU run's first trial, over that of the whole base, from an empty cache. It needs no GPU.

Both come from one build in two parts, as a run makes it. Each step counts with the time that Ninja logs for it.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from tuner.build import base, lean
from tuner.llamacpp.model import resolve
from tuner.llamacpp.placement import Placement
from tuner.llamacpp.source import default
from tuner.support import progress
from tuner.targets import hardware
from tuner.targets.backends.registry import BACKENDS

MOST_SHARE, MOST_ERROR = 0.25, 0.3
# An estimate is judged from a tenth of the way on, and while this much is left.
LEAST_SECONDS_LEFT = 60


def step_seconds(home: Path) -> dict[str, float]:
    lines = (line.split("\t") for line in (home / "build/.ninja_log").read_text().splitlines()[1:])
    return {name: (int(end) - int(start)) / 1000 for start, end, _, name, _ in lines if not Path(name).is_absolute()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default="sm_90")
    parser.add_argument("--model", default="synth:llama3-8b-q4_k_m")
    options = parser.parse_args()
    space, archs = hardware.select(options.arch, None, None)
    backend, tree = BACKENDS[space.backend], default.tree(None)
    recipe = base.Recipe(tree, backend.toolchain(archs[-1:]), base.TOOLS)
    needs = lean.needs(resolve.resolve(options.model), Placement(), tree)
    errors: list[float] = []

    @contextmanager
    def judged(title: str) -> Iterator[Callable[[float], None]]:
        start, seen = time.monotonic(), list[tuple[float, float]]()
        yield lambda done: seen.append((time.monotonic() - start, done))
        whole = time.monotonic() - start
        judging = [(at, done) for at, done in seen if done and whole / 10 <= at <= whole - LEAST_SECONDS_LEFT]
        errors.append(max((at * (1 - done) / done / (whole - at) - 1 for at, done in judging), key=abs, default=0))

    with tempfile.TemporaryDirectory() as cache, mock.patch.object(progress, "task", judged):
        os.environ |= {"TUNER_CACHE": cache, "CCACHE_DIR": str(Path(cache, "ccache"))}
        with lean.build(recipe, backend, [needs]) as built:
            first = step_seconds(home := base.home_of(recipe, backend))
            with built.completing():
                pass
        every = step_seconds(home)
    whole = {name: seconds for name, seconds in every.items() if "/tuner-part-" not in name and "-absent-" not in name}
    share = sum(first.values()) / sum(whole.values())
    figures = {"first_seconds": sum(first.values()), "whole_seconds": sum(whole.values())}
    print(json.dumps(figures | {"share": share, "worst_estimates": errors, "first": first, "whole": whole}, indent=1))
    return int(share > MOST_SHARE or max(map(abs, errors)) > MOST_ERROR)


if __name__ == "__main__":
    sys.exit(main())
