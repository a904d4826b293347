"""An op's rig on ggml's CPU backend, in this process. No hook serves it there, so its nodes run one by one."""

import ctypes
import importlib
import sys
from functools import cache

from tuner.core.rig import GUARD_BYTES, RigSetting
from tuner.session import start
from tuner.session.options import Options
from tuner.targets.backends.timers import HostClock


@cache
def setting():
    built = start.build(Options(arch="cpu", tools=()))
    for name in ("ggml-base", "ggml-tuner", "ggml-cpu", "ggml", "llama"):
        ctypes.CDLL(str(built.base.link_library(name)))
    sys.path.insert(0, str(built.setup.harness.parent))
    harness = importlib.import_module("tuner_harness")
    return RigSetting(harness, harness.Device("CPU", 1), HostClock(), 0, GUARD_BYTES)


def faults(problem, further_checks=False):
    """Held to the bound of our own kernels."""
    rig = problem.rig(setting())
    return [fault for judge in rig.checks(False, further_checks) if (fault := judge(rig.native.run()))]
