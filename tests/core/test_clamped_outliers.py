"""Behind a clamp, an outlier's outputs tell a kernel that rounds to float16 from one that overflows it."""

import numpy as np
import pytest

from tuner.core.ops.matmul import reference
from tuner.core.ops.matmul.problem import Matmul

LARGEST_HALF = float(np.finfo(np.float16).max)


def fault(glu, seed, as_read):
    rng, problem = np.random.default_rng(seed), Matmul("f32", 4099, 512, glu=glu, operands=("gate",)).at(2)
    matrices = {
        name: reference.Matrix(problem, 32, lambda values: (values.view(np.uint8), values), rng)
        for name in ("weights", "gate")
    }
    case = reference.case(problem, matrices, reference.Inputs.OUTLIERS, rng)
    halves = (matrix.bytes().view(np.float32).reshape(4099, 512).astype(np.float16) for matrix in matrices.values())
    up, gate = (as_read(case.operands["input"]) @ weights.astype(np.float32).T for weights in halves)
    return case.fault(np.multiply(*reference._glu(glu, up, gate)).astype(np.float32))


@pytest.mark.parametrize("glu", ["SWIGLU_CLAMP", "SWIGLU_OAI"])
def test_rounded_weights_pass_and_a_saturated_input_fails(glu):
    assert [fault(glu, seed, lambda inputs: inputs) for seed in range(12)] == [None] * 12
    saturated = (fault(glu, seed, lambda inputs: inputs.clip(-LARGEST_HALF, LARGEST_HALF)) for seed in range(4))
    assert all("outputs are off" in found for found in saturated)
