"""A server's line through the whole loop, on the CPU: slots, a draft model, and every batch size in between."""

import shutil
import sys

import faulty
import pytest
import sessions

from tuner.commands.run import run
from tuner.core.result import Result
from tuner.targets.backends.registry import BACKENDS

pytestmark = [pytest.mark.timed, pytest.mark.skipif(sys.platform != "linux", reason="it needs LD_PRELOAD")]


@pytest.mark.slow
def test_every_size_is_covered_and_the_draft_is_served_too(tiny, tmp_path, monkeypatch, short_rounds):
    monkeypatch.setenv("LD_PRELOAD", str(faulty.preloadable("slow-stock", tmp_path)))
    monkeypatch.setattr(BACKENDS["cpu"], "rungs", (2, 4, 8))
    sessions.keep_weights_warm(monkeypatch)
    draft = shutil.copy(tiny, tmp_path / "draft.gguf")
    line = f"llama-server -m {tiny} -md {draft} --spec-draft-n-max 2 -np 2 -ub 6 -t 1 --no-repack".split()
    result = run(sessions.options("cpu", tmp_path, batches=None, llama_flags=line, trials=1, tools=()))

    assert list(result.end_to_end) == ["tg16", "tg@2", "tg@3", "tg@4", "tg@6"]
    assert [speed.verdict for speed in result.end_to_end.values()] == ["faster"] * 5
    assert (result.withdrawn, result.warnings) == ([], [])
    for series in {found.problem.series for found in result.problems}:
        served = {size for found in result.accepted if found.problem.series == series for size in found.problem.sizes}
        assert served == set(range(1, 7)), series

    assert {test: speed.verdict for test, speed in result.draft.end_to_end.items()} == dict.fromkeys(
        ["tg16", "tg@2", "pp6"], "faster"
    )
    assert Result.from_json(result.to_json(), "run.json").draft == result.draft
    assert "draft.gguf" in (tmp_path / "tuned/report.md").read_text()
