"""Conditions, loops, draws and collate functions run as scripts, with stock's results."""

import functools
import signal

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils import data

from handwritten import DENSE, INNER_CODE, LISTED, SCRIPTS, SCRIPTS_WITH_INNER_CODE, define
from near_misses import NEAR_MISSES
from other_pythons import other_pythons, use_bytecode_of
from parity import assert_same, compare, compare_whole, drain, epochs, has_workers
from ringloader import DataLoader
from ringloader._plan.script import placement


@pytest.fixture
def own(tmp_path, photos):
    return lambda *source: define(tmp_path, *source)(photos)


@pytest.fixture(autouse=True)
def _every_script_is_light(monkeypatch):
    monkeypatch.setattr(placement, "_HANDING_OVER", 10)


@pytest.mark.sanitized
@pytest.mark.parametrize("form", SCRIPTS | SCRIPTS_WITH_INNER_CODE)
@pytest.mark.parametrize("workers", [0, 2])
def test_a_script_equals_stock(own, form, workers):
    make = functools.partial(own, (SCRIPTS | SCRIPTS_WITH_INNER_CODE)[form])
    loader, _ = compare_whole(make, batch_size=5, shuffle=True, num_workers=workers)
    assert "runs as a script, with no worker processes" in repr(loader.explain())


@pytest.mark.parametrize("form", DENSE | LISTED | INNER_CODE)
def test_the_form_of_a_program_equals_stock_in_small_and_odd_batches(own, form):
    batches = [[1, 2], [3, 400], [-1, -7], [36, 38], [39], [], [5, -400], [6, 7], [8], [9, 10, 11]]
    batches += [np.array([4, 9]), torch.tensor([8, 3]), [1, 2.0], [True], ["a"], [1, None]]
    dataset = own((DENSE | LISTED | INNER_CODE)[form])
    compare(dataset, drain, batch_sampler=batches, is_partly_native=True)


@pytest.mark.parametrize("name", NEAR_MISSES)
@pytest.mark.parametrize("workers", [0, 2])
def test_a_near_miss_of_a_program_equals_stock(own, name, workers):
    make = functools.partial(own, *NEAR_MISSES[name][1:])
    path = DataLoader(make(), batch_size=8, num_workers=workers).explain().path
    path = path if path == "native" else "not native"
    compare(make, path=path, batch_size=8, num_workers=workers, is_partly_native=True)


@pytest.mark.parametrize("python", other_pythons())
def test_the_bytecode_of_another_python(tmp_path, photos, monkeypatch, python):
    use_bytecode_of(python, monkeypatch)
    for number, body in enumerate(SCRIPTS.values()):
        (folder := tmp_path / str(number)).mkdir()
        compare_whole(define(folder, body)(photos), epochs(1), batch_size=4)


IN_WORKERS = {
    "may change": "x = self.x[i % 3]\nx += 1\nreturn x.clone()",
    "may change Own.array": "row = self.array[i % 3]\nnp.random.shuffle(row)\nreturn row.copy()",
    "may change Own.rows": "row = self.rows[i % 3]\nrow[0] += 1\nreturn torch.tensor(row)",
    "has a try": "try:\n    return self.x[i + 10]\nexcept IndexError:\n    return self.x[0]",
    "global generator": "return torch.randn_like(self.x[i])",
    "dataset's own": "return dice.integers(9), dice.random()",
    "has a set": "return int(i in seen[i % 2])",
}
_PREAMBLE = "dice = np.random.default_rng(0)\nseen = [{1, 2}, {3, 4}]"


@pytest.mark.parametrize("reason", IN_WORKERS)
@pytest.mark.parametrize("workers", [0, 2])
def test_what_a_snapshot_cannot_do_runs_as_a_script_in_workers(own, reason, workers):
    make = functools.partial(own, IN_WORKERS[reason], _PREAMBLE)
    loader, _ = compare_whole(make, batch_size=4, num_workers=workers)
    assert (reason in repr(loader.explain())) == has_workers(loader) == (workers > 0)


@pytest.mark.parametrize("workers", [0, 2])
def test_the_handler_of_a_try_runs_as_python(own, workers):
    body = "try:\n    return self.x[i + 30]\nexcept IndexError:\n    return self.x[0]"
    loader, _ = compare(own(body), batch_size=5, num_workers=workers, is_partly_native=True)
    assert loader.stats().native_batches == 4


def test_a_costly_script_stays_in_workers(own, monkeypatch):
    monkeypatch.setattr(placement, "_HANDING_OVER", 0)
    monkeypatch.setattr(placement, "_MOST_SECONDS", 0)
    loader, _ = compare_whole(own(SCRIPTS["draws"]), batch_size=5, num_workers=2)
    assert "which workers can hide" in repr(loader.explain())


def test_a_script_in_workers_sees_what_the_worker_init_fn_changed(own):
    def shift(number):
        data.get_worker_info().dataset.offset = number

    make = functools.partial(own, "return self.x[i + self.offset] + random.random()")
    compare_whole(make, batch_size=5, num_workers=2, worker_init_fn=shift)


@pytest.mark.parametrize("persistent", [False, True])
def test_draws_go_on_as_in_workers_after_a_break(own, persistent):
    def program(loader):
        return drain(loader, limit=1), drain(loader), drain(loader)

    options = {"num_workers": 2, "persistent_workers": persistent}
    loader, _ = compare(own(SCRIPTS["draws"]), program, batch_size=3, **options)
    assert not has_workers(loader)


@pytest.mark.parametrize("first_is_light", [True, False])
def test_draws_resume_in_or_out_of_workers(own, monkeypatch, first_is_light):
    def make(is_light):
        monkeypatch.setattr(placement, "_HANDING_OVER", 10 * is_light)
        monkeypatch.setattr(placement, "_MOST_SECONDS", 0)
        loader = DataLoader(own(SCRIPTS["draws"]), batch_size=3, shuffle=True, num_workers=2)
        assert has_workers(loader) != is_light
        return loader

    batches = iter(loader := make(first_is_light))
    next(batches), next(batches), next(batches)
    state, rest = loader.state_dict(), list(batches)
    (resumed := make(not first_is_light)).load_state_dict(state)
    assert_same(list(resumed), rest)


class Sentences(data.Dataset):
    def __init__(self):
        self.ids = [list(range(1, 2 + n % 7)) for n in range(21)]

    def __len__(self):
        return len(self.ids)

    def __getitem__(self, i):
        return torch.tensor(self.ids[i]), i % 2


def pad_pairs(samples, filler=0):
    rows, labels = zip(*samples, strict=True)
    lengths = torch.tensor([len(row) for row in rows])
    return pad_sequence(rows, True, filler), torch.tensor(labels), lengths


def sort_and_fill(samples):
    samples.sort(key=lambda sample: len(sample[0]), reverse=True)
    block = torch.zeros(len(samples), max(len(row) for row, _ in samples), dtype=torch.long)
    for at, (row, _) in enumerate(samples):
        block[at, : len(row)] = row
    wanted = block.clone()
    wanted[block == 0] = -100
    return {"given": block[:, :-1], "wanted": wanted[:, 1:], "same": block}


class Masking:
    share = 0.3

    def __call__(self, samples):
        block = pad_sequence([row for row, _ in samples], padding_value=9)
        return block.masked_fill(torch.rand(block.shape) < self.share, 0), block.ne(9)


def drop_odd(samples):
    return data.default_collate([(row[0], label) for row, label in samples if label == 0] or [0])


COLLATIONS = pad_pairs, functools.partial(pad_pairs, filler=-1), sort_and_fill, Masking(), drop_odd


@pytest.mark.sanitized
@pytest.mark.parametrize("collate", COLLATIONS)
@pytest.mark.parametrize(("workers", "size"), [(0, 1), (0, 4), (2, 4)])
def test_a_collate_function_is_part_of_the_script(collate, workers, size):
    parts = data.ConcatDataset([data.Subset(Sentences(), [5, 3, 20]), Sentences()])
    options = {"batch_size": size, "shuffle": True, "num_workers": workers}
    loader, _ = compare_whole(parts, epochs(3), collate_fn=collate, **options)
    assert not has_workers(loader)


def test_the_core_and_not_the_library_makes_the_samples(monkeypatch):
    loader = DataLoader(Sentences(), batch_size=7, collate_fn=pad_pairs)
    expected, called = list(loader), []

    class Noting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            called.append(function)
            return function(*args, **kwargs or {})

    script = loader._ringloader.planner.script.value
    arguments = list(range(7)), *script.live_arguments()
    for is_native in (True, False):
        with Noting():
            batch = script.machine.run(arguments, None, is_native)
        assert (torch.tensor in called) != is_native
        assert_same(batch, expected[0])


def noting_pid(samples):
    return repr(samples), data.get_worker_info() is None


@pytest.mark.parametrize("workers", [0, 2])
def test_another_collate_function_gets_native_samples_where_stock_runs_it(workers):
    options = {"batch_size": 4, "num_workers": workers, "collate_fn": noting_pid}
    loader, _ = compare(Sentences(), path="hybrid", **options)
    assert loader.stats().native_samples == 42


def test_a_write_to_a_batch_never_reaches_the_snapshot(own):
    def program(loader):
        first = drain(loader)
        for batch in first:
            for row, numbers in batch:
                row += 1
                numbers.append(7)
        return first, drain(loader)

    body = "return (self.x[i] if i else torch.zeros(6)), self.rows[i]"
    options = {"sampler": range(23), "collate_fn": list}  # The trial then sees only index 0.
    loader, _ = compare(own(body), program, batch_size=4, num_workers=2, **options)
    assert not has_workers(loader)


def test_a_change_between_batches_shows_without_workers(own):
    def change(loader, count):
        loader.dataset.rows[count][0] = -count
        loader.dataset.offset = count % 2
        loader.dataset.table.iloc[count, 1] = 77

    body = "return torch.tensor([v for v in self.rows[i + self.offset]]), self.table.label.iloc[i]"
    compare(own(body), epochs(between=change), batch_size=3, is_partly_native=True)


ODD_CASES = {
    "rows that are drawn": "return self.numeric.iloc[np.random.choice(9, 3)].values.copy()",
    "a row or some": "return self.numeric.iloc[[i, 1] if i else 0].to_numpy(dtype=None).sum()",
    "a view of a dict, twice": "v = self.numbers.values()\nreturn sum(v) + i, max(v, default=-1)",
    "a part of a split": "a, *_ = self.x[i].split(3)[:1] + ()\na += 1\nreturn a.clone()",
    "a sum that threads would split": "return (self.x[i].repeat(20_000) / 7).sum()",
    "a literal list of columns": "return self.table.iloc[i][['size', 'label']].values.astype('f4')",
    "hasattr and a key": "return hasattr(self, 'no'), max(self.rows[i], key=lambda v: -abs(v))",
}


@pytest.mark.parametrize("name", ODD_CASES)
@pytest.mark.parametrize("workers", [0, 1])
def test_an_odd_case_equals_stock(own, name, workers):
    compare_whole(functools.partial(own, ODD_CASES[name]), batch_size=1, num_workers=workers)


@pytest.mark.parametrize(
    "body",
    [
        "out = []\nout.extend(n for n in self.labels[i:] if n not in out)\nreturn len(out)",
        "self.records[i]['new'] = new = {}\nnew['x'] = self.x[i]\nreturn i",
    ],
)
def test_what_a_script_would_get_wrong_is_left_to_python(own, body):
    compare(functools.partial(own, body), path="not native", batch_size=4)


def test_workers_keep_the_settings_that_they_began_with(own):
    def program(loader):
        batches = iter(loader)
        with torch.autocast("cpu"), np.errstate(all="raise"):
            return list(batches)

    body = "return self.x[i : i + 2] @ self.x[:6], np.log(self.array[i] * 0)"
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        loader, _ = compare(own(body), program, batch_size=4, num_workers=1)
    assert not has_workers(loader)


def test_an_index_that_the_sampler_never_gives_may_loop_forever(own):
    dataset = own("while i == 0:\n    pass\nreturn i")
    compare_whole(dataset, sampler=range(1, 9), num_workers=1)


@pytest.mark.parametrize("rows", ["i", "self.order[i] // 2", "[i, 0]", "self.order[i : i + 2]"])
def test_workers_never_see_a_later_change_to_a_table(own, rows):
    def change(loader, count):
        loader.dataset.numeric.iloc[:, 0] = count

    body = f"key = {rows}\nreturn self.numeric.iloc[key].values.sum()"
    loader, _ = compare(own(body), epochs(between=change), batch_size=2, num_workers=1)
    assert has_workers(loader) == rows.endswith("]")


def test_an_error_names_the_line(own):
    with pytest.raises(KeyError) as raised:
        list(
            DataLoader(
                own("x = i and 1\nreturn self.numbers[x] if i else 0"), sampler=[1], num_workers=1
            )
        )
    assert raised.value.__notes__[0].endswith('own.py", line 13')


def test_explain_quotes_the_line_and_says_what_to_write_instead(own):
    dataset = own("with open(self.paths[i], 'rb') as file:\n    return len(file.read())")
    lines = repr(DataLoader(dataset).explain()).splitlines()
    assert "  line      with open(self.paths[i], 'rb') as file:" in lines
    assert any(line.startswith("  instead   open the file once") for line in lines)


def test_an_endless_loop_can_be_interrupted(own):
    def stop(*_):
        raise KeyboardInterrupt

    batches = iter(DataLoader(own("while i >= 0:\n    i += 1\nreturn i")))
    before = signal.signal(signal.SIGVTALRM, stop)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            next(batches)
    finally:
        signal.signal(signal.SIGVTALRM, before)
