"""A hand-written `__getitem__` goes native when it is proved, and only then."""

import functools
import os

import numpy as np
import pytest
import torch
from torch.utils import data
from torchvision import transforms as v1

from handwritten import DENSE, FORMS, INNER_CODE, define
from near_misses import NEAR_MISSES
from other_pythons import other_pythons, use_bytecode_of
from parity import compare, compare_whole, drain, epochs
from ringloader import DataLoader
from ringloader._plan.program import nodes
from ringloader._plan.tracer import interpreter

pytestmark = pytest.mark.usefixtures("without_scripts")


@pytest.fixture
def own(tmp_path, photos):
    return lambda *source: define(tmp_path, *source)(photos)


@pytest.mark.parametrize("form", FORMS | INNER_CODE)
@pytest.mark.sanitized
@pytest.mark.parametrize("workers", [0, 2, "2, large data"], indirect=True)
def test_a_form_equals_stock(own, form, workers):
    compare_whole(own((FORMS | INNER_CODE)[form]), batch_size=11, shuffle=True, num_workers=workers)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("workers", [0, 2, "2, large data"], indirect=True)
def test_a_form_equals_stock_on_odd_indices(own, form, workers):
    batches = [[1, 2], [3, 400], [-1, -7], [36, 38], [39], [], [5, -400], [6, 7]]
    if form not in (
        "a tensor as index",
        "offset in place",
        "whole arrays",
    ):  # They ask for its type.
        batches += [np.array([4, 9]), torch.tensor([8, 3]), [1, 2.0], [True], ["a"], [1, None]]
    compare(
        own(FORMS[form]), drain, batch_sampler=batches, num_workers=workers, is_partly_native=True
    )


@pytest.mark.parametrize("form", DENSE)
def test_a_dense_form_makes_no_call_for_each_sample(own, form, monkeypatch):
    loader = DataLoader(own(DENSE[form]), batch_size=8, num_workers=1)
    monkeypatch.delattr(nodes.Node, "listed")
    assert len(list(loader)) == loader.stats().native_batches == 3


@pytest.mark.parametrize("python", other_pythons())
def test_the_bytecode_of_another_python(tmp_path, photos, monkeypatch, python):
    use_bytecode_of(python, monkeypatch)
    inherits = ("return super().pair(i), super(Own, self).pair(i)",)
    for number, source in enumerate([*((body,) for body in FORMS.values()), inherits]):
        (folder := tmp_path / str(number)).mkdir()
        compare_whole(define(folder, *source)(photos), epochs(1), batch_size=12)
    for number, source in enumerate(NEAR_MISSES.values()):
        (folder := tmp_path / f"miss{number}").mkdir()
        assert DataLoader(define(folder, *source[1:])(photos)).explain().path != "native"


def compare_near_miss(make, reason, workers):
    loader, _ = compare(make, path="not native", batch_size=8, num_workers=workers)
    assert reason in loader.explain().reasons[0]


@pytest.mark.parametrize("name", NEAR_MISSES)
@pytest.mark.parametrize("workers", [0, 2])
def test_a_near_miss_gets_no_program(own, name, workers):
    reason, *source = NEAR_MISSES[name]
    compare_near_miss(lambda: own(*source), reason, workers)


class Louder(torch.Tensor):
    def __getitem__(self, index):
        return 2 * super().__getitem__(index).as_subclass(torch.Tensor)


class Reversed(list):
    def __getitem__(self, index):
        return super().__getitem__(-1 - index)


def noisy(function):
    def wrapper(self, i):
        return function(self, i)[0] + torch.rand(1)

    return wrapper


def another_getitem(self, i):
    return self.y[i]


def patch_method(change):
    return lambda dataset: setattr(type(dataset), "__getitem__", change(type(dataset).__getitem__))


LATER_CHANGES = {
    "a decorator": ("decorated", patch_method(noisy)),
    "a disguised decorator": ("decorated", patch_method(lambda f: functools.wraps(f)(noisy(f)))),
    "a cache": ("plain Python function", patch_method(functools.cache)),
    "a patched method": ("after its class was made", patch_method(lambda _: another_getitem)),
    "a patched helper": ("its own pair", lambda d: setattr(d, "pair", lambda at: at)),
    "a tensor subclass": ("Louder", lambda d: setattr(d, "x", d.x.as_subclass(Louder))),
    "a parameter": ("Parameter", lambda d: setattr(d, "x", torch.nn.Parameter(d.x, False))),
    "a list subclass": ("__getitem__", lambda d: setattr(d, "labels", Reversed(d.labels))),
    "a subclass in a list": ("Louder", lambda d: d.labels.append(d.y[0].as_subclass(Louder))),
    "gradients": ("gradients", lambda d: d.x.requires_grad_()),
}


@pytest.mark.parametrize("name", LATER_CHANGES)
@pytest.mark.parametrize("workers", [0, 2])
def test_a_change_after_the_loader_was_made_is_left_to_stock(own, name, workers):
    reason, change = LATER_CHANGES[name]
    body = "return self.pair(i), self.labels[i]"
    loader = DataLoader(own(body), batch_size=8, num_workers=workers)
    assert len(list(loader)) == loader.stats().native_batches == 3
    change(loader.dataset)
    assert reason in loader.explain().reasons[0]

    def program(loader):
        before = drain(loader)
        change(loader.dataset)
        return before, drain(loader)

    loader, _ = compare(
        lambda: own(body), program, batch_size=8, num_workers=workers, is_partly_native=True
    )
    assert loader.stats().native_batches == 3


def test_reading_never_renames_a_file(own, tmp_path):
    dataset = own("return str(self.paths[i].replace(self.files[i]))")
    dataset.paths, dataset.files = [tmp_path / "a"], [tmp_path / "b"]
    dataset.paths[0].touch()
    assert DataLoader(dataset).explain().path != "native"
    assert dataset.paths[0].exists()


@pytest.mark.falls_back
def test_a_fault_of_the_planner_costs_only_the_native_path(own, monkeypatch):
    monkeypatch.setattr(interpreter, "instructions_of", None)
    loader, _ = compare(own("return i"), path="not native")
    assert "TypeError" in loader.explain().reasons[0]


def test_the_reason_names_the_line(own):
    reason = DataLoader(own("x = self.x[i]\nreturn np.sin(x)")).explain().reasons[0]
    assert reason == "Own.__getitem__ calls numpy.sin (own.py:13)"


def test_side_effects_after_a_proved_getitem_stay_in_workers(own):
    calls = []

    def record(value):
        calls.append(os.getpid())
        return value

    dataset = own("return self.target_transform(self.x[i])")
    dataset.target_transform = record
    compare(lambda: dataset, path="not native", batch_size=8, num_workers=2)
    dataset.target_transform = torch.squeeze
    compare(lambda: dataset, batch_size=8, num_workers=2)
    compare(lambda: dataset, path="not native", batch_size=8, num_workers=2, collate_fn=record)
    assert calls == []


def test_a_branch_that_was_not_read_never_runs_in_the_training_process(own):
    body = "if isinstance(i, int):\n    return self.x[i]\nself.count += 1\nreturn self.x[0]"
    compare_whole(own(body), batch_size=4, num_workers=2)
    loader, _ = compare(own(body), path="not native", sampler=[0, np.int64(1)], num_workers=2)
    assert loader.dataset.count == 0
    subset = data.Subset(own(body), [0, np.int64(1)])
    compare(subset, path="not native", num_workers=2)


class Shift:
    def __init__(self, by):
        self.by = by

    def __call__(self, target):
        return target + self.by


TARGET_TRANSFORMS = {
    "lambda": lambda target: target % 2,
    "torch.tensor": torch.tensor,
    "float": float,
    "partial": functools.partial(torch.tensor, dtype=torch.float32),
    "dict": {0: 5, 1: 7, 2: 9}.get,
    "closure": (lambda names: lambda target: names[target])(["a", "b", "c"]),
    "object": Shift(3),
    "comparison": lambda target: int(target == 1),
    "Compose": v1.Compose([v1.Lambda(lambda t: t - 1), Shift(0.5), torch.tensor]),
    "one-hot": v1.Lambda(
        lambda y: torch.zeros(10, dtype=torch.float).scatter_(0, torch.tensor(y), value=1)
    ),
}


@pytest.mark.parametrize("name", TARGET_TRANSFORMS)
@pytest.mark.parametrize("workers", [0, 2])
def test_a_simple_target_transform_is_proved(dataset, name, workers):
    dataset.target_transform = TARGET_TRANSFORMS[name]
    compare_whole(dataset, batch_size=16, shuffle=True, num_workers=workers)


def test_spawned_workers_might_see_other_globals(own):
    loader = DataLoader(own("return i * SCALE"), num_workers=1, multiprocessing_context="spawn")
    assert "SCALE may have another value" in loader.explain().reasons[0]
