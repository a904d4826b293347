"""The one file that goes with a bug report. It is meant to be posted in public."""

import dataclasses
import json
import os
import platform
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from tuner.core.records import Outcome, Trial
from tuner.core.result import Result
from tuner.session.options import Options
from tuner.session.self_test import SolverTest
from tuner.session.session import Session
from tuner.support import anonymous, progress
from tuner.support.errors import InputError, TunerError
from tuner.support.output import Kind

NAME = "tuner-self-test.json"
# By name, since others with the same prefix may hold a secret.
_VARIABLES = (
    *("ROCM_PATH", "HIP_PATH", "HIPCXX", "HIP_CLANG_PATH", "HIP_DEVICE_LIB_PATH", "HSA_OVERRIDE_GFX_VERSION"),
    *("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_ENABLE_WGP_MODE"),
    *("CUDA_VISIBLE_DEVICES", "CUDA_PATH", "CUDA_HOME", "CUDACXX", "CXX"),
)
_MOST_FAULTS = 50


def _is_report(path: Path) -> bool:
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        return path.stat().st_size < 1 << 24 and "python" in json.loads(path.read_bytes())["self_test"]
    return False


KIND = Kind("a self-test's report", _is_report)


def machine() -> dict[str, Any]:
    return {
        "tuner": next((found.version for found in metadata.distributions(name="tuner")), "not installed"),
        "system": platform.platform(),
        "python": platform.python_version(),
        "environment": {name: os.environ[name] for name in _VARIABLES if name in os.environ},
    }


def write(path: Path, report: Mapping[str, Any]) -> None:
    KIND.write(path, json.dumps(anonymous.value(report), indent=2))


@dataclass
class OfRun:
    """It is written by a run that has a self-test, and by one that fails."""

    options: Options
    facts: dict[str, Any] = field(default_factory=machine)
    _wanted: bool = False

    @property
    def path(self) -> Path:
        return self.options.output / NAME

    @contextmanager
    def watching(self) -> Iterator[None]:
        if self.path.exists():
            KIND.check(self.path)
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            self._failed(error)
            raise

    def opened(self, session: Session) -> None:
        builder = session.builder
        self.facts |= {
            "device": dataclasses.asdict(session.device),
            "target": str(session.store.target),
            "compiler": {"version": builder.compiler.version, "flags": builder.compiler.flags},
            "kernel_source": builder.kernel_source,
        }

    def tested(self, tests: Sequence[SolverTest]) -> None:
        """At once, since the search may take the machine down."""
        self.facts["solvers"] = {
            test.solver: {"verdict": test.verdict, "trials": [_trial(trial) for trial in test.trials]} for test in tests
        }
        if any(test.ran_now for test in tests):
            self._wanted = True
            write(self.path, {"ok": None, "self_test": self.facts})

    def ended(self, result: Result) -> None:
        if self._wanted:
            whole = result.to_json()
            run = {name: whole[name] for name in ("trials", "withdrawn", "logits", "end_to_end", "warnings")}
            faults = [one for one in whole["history"] if one["outcome"] not in (Outcome.OK, Outcome.PRUNED)]
            ok = all(one["verdict"] != "failed" for one in self.facts["solvers"].values())
            self._announce({"ok": ok, "self_test": self.facts, "run": run | {"faults": faults[:_MOST_FAULTS]}})

    def _failed(self, error: Exception) -> None:
        text = str(error) if isinstance(error, TunerError) else "".join(traceback.format_exception(error))
        # A fault here must not hide that one.
        with suppress(TunerError, OSError):
            if "device" not in self.facts:
                device, _ = self.options.chosen()
                self.facts["device"] = dataclasses.asdict(device)
            self._announce({"ok": False, "self_test": self.facts, "error": text.splitlines()})

    def _announce(self, report: Mapping[str, Any]) -> None:
        write(self.path, report)
        progress.say(f"For a bug report, attach {self.path}. It holds no personal path.")


def _trial(trial: Trial) -> dict[str, Any]:
    return {"key": trial.problem.key, "config": dict(trial.config), **dataclasses.asdict(trial.result)}
