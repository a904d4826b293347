"""The lines that a log gets while the user waits."""

from types import SimpleNamespace

from tuner.support import progress


def test_a_slow_start_gives_no_estimate(monkeypatch):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=iter([0, 25, 30, 60]).__next__))
    lines = []
    with progress.copied_to(lines.append, only=True), progress.task("Searching") as update:
        update(0.001)
        update(0.5)
    assert lines == ["Searching: 50%, about 30 s left", "Searching: 60 s"]
