"""`python -m ringloader check`."""

import subprocess
import sys

import pytest

from places import CHECKOUT

START = """
import os, threading, torch
from torch.utils.data import DataLoader, TensorDataset
train = DataLoader(TensorDataset(torch.rand(64, 2)), 8, shuffle=True)
"""


def check(*arguments, **options):
    command = [sys.executable, "-m", "ringloader", "check", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


@pytest.fixture
def check_text(tmp_path):
    def run(text, *options):
        (tmp_path / "train.py").write_text(text)
        return check(*options, "train.py", cwd=tmp_path)

    return run


def test_the_example_passes(photos):
    done = check("--wait", "0", CHECKOUT / "examples" / "train.py", photos)
    assert done.returncode == 0, done.stderr
    assert all(part in done.stdout for part in ("native: ", "times as fast", "1 checked: 1 equal"))


@pytest.mark.parametrize(
    "saving",
    [
        'torch.save({}, "best.pt")',
        'with open("best.pt", "wb") as file: torch.save({}, file)',
        'safetensors.torch.save_file({}, "best.pt")',
    ],
)
def test_a_later_loader_is_checked_and_no_checkpoint_is_overwritten(check_text, tmp_path, saving):
    (tmp_path / "best.pt").write_text("weeks of training")
    script = f"""
import safetensors.torch
try:
    assert len(list(train)) == 8
    list(DataLoader(train.dataset, 8, collate_fn=lambda samples: id(samples) and samples))
    {saving}
finally:
    os.system("rm best.pt")
"""
    done = check_text(START + script, "--wait", "1000")
    assert (done.returncode, "2 checked: 2 equal" in done.stdout) == (0, True), done.stderr
    assert "because   <lambda> calls id" in done.stdout
    assert (tmp_path / "best.pt").read_text() == "weeks of training"


def test_a_loader_that_the_script_never_iterates_may_give_its_classes(check_text):
    script = """
import collections, torch
Pair = collections.namedtuple("Pair", "a b")
unused = torch.utils.data.DataLoader([Pair(1, 2)] * 4, num_workers=1, timeout=20)
"""
    assert "1 checked: 1 equal" in check_text(script).stdout


def test_a_script_does_not_go_on_with_a_dataset_that_is_used_up(check_text):
    script = """
import torch
class Once(torch.utils.data.IterableDataset):
    items = iter(range(99))
    def __iter__(self):
        return self.items
print("got", len(list(torch.utils.data.DataLoader(Once()))))
"""
    done = check_text(script)
    assert (done.returncode, "not repeatable" in done.stdout) == (0, True)
    assert "got" not in done.stdout


@pytest.mark.parametrize(
    "loop",
    [
        "while True:\n  try: list(train)\n  except BaseException: pass",
        "threading.Thread(target=list, args=[train]).start(); threading.Event().wait()",
    ],
    ids=["catches all", "on a thread"],
)
def test_an_endless_script_is_ended(check_text, loop):
    done = check_text(START + loop, "--wait", "0")
    assert (done.returncode, "1 checked: 1 equal" in done.stdout) == (0, True), done.stderr


def test_a_planted_difference_fails_also_in_a_spawned_rank(check_text):
    script = """
import torch
from ringloader._plan.program.collation import Collation
Collation.arrange = lambda self, fields: fields[0] + 1

def rank(number):
    list(torch.utils.data.DataLoader(torch.rand(8), 2))

if __name__ == "__main__":
    torch.multiprocessing.spawn(rank)
    print("trained")
"""
    done = check_text(script)
    assert "trained" not in done.stdout
    assert (done.returncode, "DIFFERENT batches[0] has other values" in done.stdout) == (1, True)


def test_a_script_that_fails_before_any_loader_does_not_pass(check_text):
    done = check_text("1 / 0")
    assert done.returncode == 2
    assert "ZeroDivisionError" in done.stderr
    assert "no DataLoader" in done.stderr
