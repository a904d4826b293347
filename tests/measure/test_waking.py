"""A GPU that lowers its clocks when it idles is woken before it is timed."""

import math
from types import SimpleNamespace
from unittest import mock

import pytest

from tuner.measure.worker import bench, waking
from tuner.targets.backends.timers import Timestamps


class Sleeper:
    """Stands in for such a GPU: after a pause, its work takes four times as long until it has been busy a while."""

    def __init__(self, waking_seconds, gradually):
        self.now, self.busy, self.waking_seconds, self.gradually = 0, 0, waking_seconds, gradually

    def pause(self):
        self.now, self.busy = self.now + 1, 0

    def work(self):
        asleep = max(1 - self.busy / self.waking_seconds, 0)
        seconds = 0.001 * (1 + 3 * (asleep if self.gradually else math.ceil(asleep)))
        self.now, self.busy = self.now + seconds, self.busy + seconds
        return seconds


def on(monkeypatch, *shape):
    device = Sleeper(*shape)
    monkeypatch.setattr(waking, "time", SimpleNamespace(monotonic=lambda: device.now))
    return device


@pytest.mark.parametrize(
    ("seconds", "gradually", "usual"), [(0.1, False, math.inf), (1.2, True, math.inf), (1.2, False, 0.001)]
)
def test_it_is_timed_at_its_best_after_every_pause_and_woken_only_then(monkeypatch, seconds, gradually, usual):
    device, waker = on(monkeypatch, seconds, gradually), waking.Waker(sleeps=True)
    for _ in range(2):
        device.pause()
        with waker.awake(device.work, usual):
            assert device.work() == 0.001
        before = device.now
        with waker.awake(device.work, usual):
            assert device.now == before


def test_one_that_stays_slow_is_not_waited_for_and_one_that_never_sleeps_gets_no_work(monkeypatch):
    device = on(monkeypatch, math.inf, False)
    with waking.Waker(sleeps=False).awake(device.work):
        assert device.now == 0
    with waking.Waker(sleeps=True).awake(device.work, 0.001):
        assert 2 < device.now < 2.5


def test_each_table_is_traced_awake_so_that_the_breakdown_shows_no_false_gain(monkeypatch):
    device, ran = on(monkeypatch, 0.1, False), []
    model = mock.Mock(steps=lambda count, batch: range(count), step=lambda _: ran.append(device.work()) or ran[-1])
    tracer = SimpleNamespace(take=lambda: [ran.pop(0) for _ in list(ran)])
    monkeypatch.setattr(bench, "Model", lambda *_: model)
    worker = bench.Bench(mock.Mock(), tracer, "Vulkan0", 1, 0, Timestamps(), "")
    worker.load("model.gguf", None)
    device.pause()
    assert worker.trace_steps({}, 1, 8) == 8 * [0.001]
    # It falls asleep again within the next table's first step, while that table's pipelines are compiled.
    device.busy = 0
    assert worker.trace_steps({}, 1, 8) == 8 * [0.001]
