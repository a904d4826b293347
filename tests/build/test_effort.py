"""A build's progress goes by what its files cost."""

import pytest

from tuner.build.effort import Effort

HOST = [f"Building CXX object src/CMakeFiles/llama.dir/file{n}.cpp.o" for n in range(25)]
ATTENTION = "Building CUDA object ggml-cuda.dir/template-instances/fattn-mma-f16-instance-ncols1_8-ncols2_1.cu.o"


def test_one_attention_instance_counts_for_many_host_files():
    steps = [*HOST, ATTENTION]
    effort = Effort((f"[{n}/26] {step}" for n, step in enumerate(reversed(steps), 1)), 1)
    done = [effort.after(f"[{n}/26] {step}\r\n") for n, step in enumerate(steps, 1)]
    assert done[-2:] == [pytest.approx(0.5, abs=0.05), 1]
    assert (effort.after("warning: unused"), effort.after(f"[27/27] {ATTENTION}")) == (None, None)


def test_a_long_step_that_is_under_way_beside_short_ones_counts_before_it_ends():
    effort = Effort((f"[{n}/26] {step}" for n, step in enumerate([ATTENTION, *HOST], 1)), 2)
    done = [effort.after(f"[{n}/26] {step}") for n, step in enumerate(HOST, 1)]
    assert done[-1] > 0.9
