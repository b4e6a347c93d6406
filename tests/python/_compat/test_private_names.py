"""Other libraries' private names are all in `_compat`, and the loader can do without each."""

import json
import subprocess
import sys

import pytest

from places import TESTS
from private_names import foreign_names, looked_up, names_in_compat

SHARDS = 4


def test_none_is_outside_compat():
    assert foreign_names() == set()


@pytest.mark.parametrize(
    "source",
    [
        "torch._C.is_grad_enabled()",
        "from torch.utils.data._utils import collate",
        "import torch._dynamo",
        "getattr(loader, '_index_sampler')",
        "def f(self): return self._rcvd_idx",
    ],
)
def test_one_would_be_found(source):
    assert len(foreign_names(source)) == 1


@pytest.mark.parametrize(
    "shard", [0, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(1, SHARDS))]
)
def test_batches_are_stocks_whichever_is_renamed_or_changed(photos, shard):
    command = [sys.executable, TESTS / "other_releases.py", photos, str(shard), str(SHARDS)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "FAILED" not in done.stderr, done.stderr
    lines = (json.loads(line) for line in done.stdout.splitlines() if line.startswith('["'))
    explained = {label: explanations for label, *explanations in lines}
    assert len(explained) >= (len(names_in_compat()) + len(looked_up())) // SHARDS
    assert any("cannot be relied on" in each[0] for each in explained.values())
    for label in explained.keys() & {"nothing", "v2.ToTensor removed"}:
        paths = [explanation.partition(":")[0] for explanation in explained[label]]
        assert paths == [*["native"] * 4, "hybrid", "python", "python"]
