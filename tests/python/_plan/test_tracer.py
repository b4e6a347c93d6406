"""A hand-written `__getitem__` goes native when it is proved, and only then."""

import functools
import glob
import os
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils import data
from torchvision import transforms as v1

from handwritten import DENSE, FORMS, INNER_CODE, define
from parity import compare, compare_whole, drain, epochs
from ringloader import DataLoader
from ringloader._plan.program import nodes
from ringloader._plan.tracer import interpreter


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


def other_pythons():
    folders = [
        "/usr/bin",
        os.path.expanduser("~/.pyenv/versions/*/bin"),
    ]
    found = {
        minor: path
        for minor in range(10, 20)
        for folder in folders
        for path in glob.glob(f"{folder}/python3.{minor}")
        if minor != sys.version_info.minor
    }
    return [pytest.param(path, id=f"3.{minor}") for minor, path in found.items()]


_DISASSEMBLE = """
import dis, pickle, sys
def walk(code):
    rows = []
    for i in dis.get_instructions(code):
        value = code.co_consts[i.arg] if i.opname == "KW_NAMES" else i.argval
        plain = None if isinstance(value, type(code)) or callable(value) else value
        arg = -dis.stack_effect(i.opcode) if i.opname == "END_FOR" else i.arg
        rows.append(dict(opname=i.opname, arg=arg, argval=plain, argrepr=i.argrepr, offset=i.offset))
    yield (code.co_name, code.co_firstlineno), rows
    for inner in code.co_consts:
        if isinstance(inner, type(code)):
            yield from walk(inner)
code = compile(sys.stdin.read(), "source", "exec")
pickle.dump(dict(walk(code)), sys.stdout.buffer, 4)
"""


@functools.cache
def disassemble(python, source):
    command = [python, "-I", "-S", "-c", _DISASSEMBLE]
    done = subprocess.run(command, input=source.encode(), capture_output=True, check=True)
    return pickle.loads(done.stdout)


@pytest.mark.parametrize("python", other_pythons())
def test_the_bytecode_of_another_python(tmp_path, photos, monkeypatch, python):
    def instructions(code):
        with open(code.co_filename) as file:
            rows = disassemble(python, file.read())[code.co_name, code.co_firstlineno]
        return [SimpleNamespace(**row) for row in rows]

    monkeypatch.setattr(interpreter, "_instructions", instructions)
    inherits = ("return super().pair(i), super(Own, self).pair(i)",)
    for number, source in enumerate([*((body,) for body in FORMS.values()), inherits]):
        (folder := tmp_path / str(number)).mkdir()
        compare_whole(define(folder, *source)(photos), epochs(1), batch_size=12)
    for number, source in enumerate(NEAR_MISSES.values()):
        (folder := tmp_path / f"miss{number}").mkdir()
        assert DataLoader(define(folder, *source[1:])(photos)).explain().path != "native"


_WRAP = "\nHolder = type('Holder', (Holder,), {%s})"

# What the reason has to say, the body, and what stands before the class.
NEAR_MISSES = {
    "a counter": ("changes an object", "self.count += 1\nreturn self.x[i] + self.count"),
    "a global counter": ("changes an object", "global SCALE\nSCALE += 1\nreturn SCALE"),
    "a log": ("append", "self.order.append(i)\nreturn len(self.order)"),
    "a cache": ("changes an object", "self.numbers[i] = 1\nreturn len(self.numbers)"),
    "torch's draw": ("calls torch.randn", "return self.x[i] + torch.randn(6)"),
    "NumPy's draw": ("calls", "return self.x[np.random.randint(40)]"),
    "Python's draw": ("random", "return self.x[i] * random.random()"),
    "a draw's method": ("normal_", "return self.x[i].clone().normal_()"),
    "an operator in place": ("in place", "x = self.x[i]\nx += 1\nreturn x"),
    "a method in place": ("mul_", "return self.x[i].mul_(2)"),
    "an item in place": ("changes an object", "x = self.array[i]\nx[0] += 1\nreturn x"),
    "out": ("calls torch.add", "return torch.add(self.x[i], 1, out=self.x[i])"),
    "a property": (
        "property",
        "return self.noise[i]",
        _WRAP % "'noise': property(lambda self: torch.rand(40))",
    ),
    "a property over an attribute": (
        "property",
        "return self.x[i]",
        _WRAP % "'x': property(lambda self: torch.rand(40, 6), lambda self, x: None)",
    ),
    "__getattr__": (
        "__getattr__",
        "return self.noise[i]",
        "def fallback(self, name):\n    return torch.rand(40) if name == 'noise' else self.__getattribute__(name)"
        + _WRAP % "'__getattr__': fallback",
    ),
    "__getattribute__": (
        "__getattribute__",
        "return self.y[i]",
        "def get(self, name):\n    return object.__getattribute__(self, 'x' if name == 'y' else name)"
        + _WRAP % "'__getattribute__': get",
    ),
    "__getitems__": (
        "__getitems__",
        "return self.y[i]",
        _WRAP % "'__getitems__': lambda self, indices: [-i for i in indices]",
    ),
    "a shadowed torch": (
        "not the module torch",
        "return torch.tensor(self.labels[i])",
        "class torch:\n    tensor = staticmethod(lambda n: n + 1)",
    ),
    "a shadowed Image": (
        "not the module PIL.Image",
        "return self.transform(Image.fromarray(self.pixels[i]))",
        "Real = Image\nclass Image:\n    fromarray = lambda a: Real.fromarray(255 - a)",
    ),
    "a shadowed int": (
        "calls torch.rand",
        "return int(self.y[i])",
        "def int(y):\n    return y + torch.rand(1)",
    ),
    "a window's shape": (
        "shorter at the end",
        "w = self.x[2 * i : 2 * i + 3]\nreturn w.shape[0]",
    ),
    "a categorical row": (
        "categorical",
        "return table['t'].iloc[i]['label']",
        "import pandas as pd\n"
        "table = {'t': pd.DataFrame({'f': np.arange(24) / 3, 'label': pd.Categorical([0, 1] * 12)})}",
    ),
    "a table as a condition": ("branches", "return 1 if self.table else 2"),
    "a TypedDict": (
        "Sample",
        "return Sample(x=self.x[i])",
        "from typing import TypedDict\nclass Sample(TypedDict):\n    x: int",
    ),
    "a sparse constant": (
        "dense",
        "return (self.x[i] * sparse).to_dense()",
        "sparse = torch.ones(6).to_sparse()",
    ),
    "a loop over the data": ("loop", "for value in self.x[i]:\n    pass\nreturn value"),
    "a loop of varying length": ("loop", "return len([0 for _ in range(i)])"),
    "a long loop": ("too long", "n = 0\nwhile n < 5000:\n    n += 1\nreturn i + n"),
    "a list that was handed on": (
        "changes an object",
        "a, b = [1], [2]\nc = [a, b][self.y[i] % 2]\na.append(3)\nb += [4]\nreturn c",
    ),
    "a list that was repeated": ("changes an object", "a = [i]\nb = 2 * [a]\na += [7]\nreturn b"),
    "a dict that was repeated": (
        "changes an object",
        "a = {0: i}\nb = (a,) * 2\na[1] = 7\nreturn b",
    ),
    "a generator": ("generator", "return tuple(self.x[i + n] for n in range(2))"),
    "a changed closure": (
        "changes an object",
        "return count()",
        "def make(n):\n    def count():\n        nonlocal n\n        n += 1\n        return n\n    return count\ncount = make(0)",
    ),
    "a try": ("", "try:\n    return self.x[i + 30]\nexcept IndexError:\n    return self.x[0]"),
    "a branch on the data": (
        "branches on the data",
        "return self.x[i] if self.y[i] > 4 else self.x[0]",
    ),
    "a branch on an attribute": ("attribute", "return 1 if self.x[i].requires_grad else 2"),
    "an uninitialised tensor": ("sequence", "return len(torch.FloatTensor(self.labels[i]))"),
    "a view as another dtype": ("fixed integers", "return self.x[i].view(torch.int32)"),
    "gradients": ("options", "return torch.tensor(self.rows[i], requires_grad=True).detach()"),
    "an unknown transform": (
        "AugMix",
        "return chain(Image.fromarray(self.pixels[i]))",
        "from torchvision.transforms import *\nchain = Compose([AugMix(), ToTensor()])",
    ),
    "two images": (
        "several images",
        "return [self.transform(Image.fromarray(self.pixels[i + n])) for n in (0, 1)]",
    ),
    "a dropped image": (
        "does not return",
        "self.transform(Image.fromarray(self.pixels[i]))\nreturn i",
    ),
    "an unconverted image": ("convert", "return self.grey_transform(Image.open(self.paths[i]))"),
}


def compare_near_miss(make, reason, workers):
    loader, _ = compare(make, path="not native", batch_size=8, num_workers=workers)
    assert reason in loader.explain().reasons[0]


@pytest.mark.parametrize("name", NEAR_MISSES)
@pytest.mark.parametrize("workers", [0, 2])
def test_a_near_miss_is_left_to_stock(own, name, workers):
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
    monkeypatch.setattr(interpreter, "_instructions", None)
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
