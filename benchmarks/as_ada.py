"""What generation gains on a Hopper card that is restricted to what an Ada card has. It is no figure for an Ada card.

    python benchmarks/as_ada.py --bundle base.tar.xz --out results

The run has Ada's search space and limits, and starts from an empty database. Its kernels are compiled from Ada's PTX,
which has no bulk copies, and neither they nor stock's are launched early. Exits with 1 if the gain is below its target.
"""

import argparse
import dataclasses
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import yaml

from tuner.commands import run
from tuner.measure.tracing import CountersFor
from tuner.session.options import Options
from tuner.targets.backends.cuda import CUDA
from tuner.targets.backends.interface import Toolchain
from tuner.targets.spaces import space

TARGET = 1.35


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="synth:llama3-8b-q4_k_m")
    parser.add_argument("--bundle", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    options.out.mkdir(parents=True)

    ada = space.installed()["ada"].architectures["sm_89"].model_dump()
    (file := options.out / "as-ada.yaml").write_text(
        yaml.safe_dump({"extends": "ada", "architectures": {"sm_90": ada}})
    )
    hoppers = CUDA.toolchain

    def from_adas_ptx(archs: Sequence[str]) -> Toolchain:
        own = hoppers(archs)
        flags = tuple(flag.replace("compute_90", "compute_89") for flag in own.kernels.flags)
        return dataclasses.replace(own, kernels=dataclasses.replace(own.kernels, flags=flags))

    os.environ["GGML_CUDA_PDL"] = "0"
    with mock.patch.object(CUDA, "toolchain", from_adas_ptx):
        where = {"database": options.out / "tuning.db", "output": options.out, "bundle": options.bundle}
        asked = Options(model=options.model, space=file, batches="1", system=False, counters=CountersFor.NONE, **where)
        result = run.run(asked)
    [(test, speed)] = result.end_to_end.items()
    solvers = ", ".join(sorted({str(problem.solver) for problem in result.accepted}))
    print(f"{test} on {result.device}: {speed.stock:,.0f} t/s with stock, and {speed.ratio:.3f}x with {solvers}")
    return int(speed.ratio < TARGET)


if __name__ == "__main__":
    sys.exit(main())
