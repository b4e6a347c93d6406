"""`stats()`. Where times matter, the clocks are made up."""

import pytest
import torch

from parity import drain
from ringloader import DataLoader
from ringloader._runtime import meter
from ringloader._runtime.cache import Usage
from ringloader._runtime.meter import Meter, Work


class Clocks:
    def __init__(self, monkeypatch):
        self.wall = self.cpu = 0.0
        monkeypatch.setattr(meter, "_clock", lambda: self.wall)
        monkeypatch.setattr(meter, "_cpu_wanted", lambda: self.cpu)

    def spend(self, computing=0.0, waiting=0.0):
        self.wall += computing + waiting
        self.cpu += computing
        return 0


class Costly:
    def __init__(self, spend, length):
        self.spend, self.length = spend, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.spend()


@pytest.mark.parametrize(
    ("computing", "waiting", "training", "bottleneck", "words"),
    [
        (3, 1, 4, "python", "Python code: see what explain()"),
        (1, 3, 1, "storage", "storage: your code mostly waits, so pass fetch_threads"),
        (1, 0, 19, "consumer", "the consumer: the loader keeps up"),
    ],
)
@pytest.mark.parametrize(("unit", "length"), [(0.01, 100), (1e-6, 20_000)])
def test_the_bottleneck_is_named(
    monkeypatch, computing, waiting, training, bottleneck, words, unit, length
):
    clocks = Clocks(monkeypatch)
    loader = DataLoader(
        Costly(lambda: clocks.spend(computing * unit, waiting * unit), length), None
    )
    assert loader.stats().bottleneck is None
    for _ in range(2):
        drain(loader, lambda *_: clocks.spend(training * unit))
        clocks.spend(1000)  # Validation is no part of this loader's loop.
    stats = loader.stats()
    assert (stats.batches, stats.bottleneck) == (2 * length, bottleneck)
    assert f"The bottleneck is {words}" in str(stats)
    assert stats.waited == pytest.approx(1 - training / (computing + waiting + training), rel=0.03)
    expected = {"python": computing * unit * 2 * length, "storage": waiting * unit * 2 * length}
    assert {stage: stats.seconds[stage] for stage in expected} == pytest.approx(expected, rel=0.03)


def test_a_worker_reports_its_time(monkeypatch):
    clocks = Clocks(monkeypatch)
    loader = DataLoader(Costly(lambda: clocks.spend(1, 2), 10), None, num_workers=2)
    drain(loader)
    seconds = loader.stats().seconds
    assert (seconds["python"], seconds["storage"]) == pytest.approx((10, 20))


def stages(loader):
    drain(loader)
    return {stage for stage, seconds in loader.stats().seconds.items() if seconds > 0}


def test_each_path_times_its_own_stages(dataset):
    images = {"storage", "decoding", "augmenting"}
    assert stages(DataLoader(dataset, 8, num_workers=2)) == images
    assert stages(DataLoader(torch.rand(50), 8, num_workers=2)) == {"gathering"}
    hybrid = DataLoader(dataset, 8, num_workers=2, collate_fn=list)
    assert stages(hybrid) - {"python"} == {*images, "transfer", "start-up"}


def test_the_time_that_the_cpu_is_wanted_grows():
    before = meter._cpu_wanted()
    sum(range(10**5))
    assert meter._cpu_wanted() > before


@pytest.mark.parametrize(("worked", "is_said"), [(0.25, True), (4.0, False)])
def test_workers_that_cost_more_than_they_do_are_named_with_both_figures(worked, is_said):
    meter = Meter()
    meter.batches, meter._waited = 6, 2.0
    meter.add_work(Work(busy=worked))
    advice = meter.report(torch.utils.data.DataLoader([0], num_workers=2), Usage()).advice
    assert ("waited 2.000 s for work that took them 0.250 s" in advice) == is_said
    assert ("cost more than they do" in advice) == is_said
