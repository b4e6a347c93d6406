"""Each framework trains through ringloader to exactly the weights that stock gives."""

import subprocess
import sys

import pytest
import torch

from parity import assert_same
from places import CHECKOUT, TESTS
from servers import free_port

RANKS = {
    "lightning": 1,
    "lightning_on_two_ranks": 2,
    "lightning_resumes": 1,
    "lightning_resumes_streams": 1,
    "lightning_resumes_each_rank": 1,
    "lightning_goes_on_without_the_place": 1,
    "spawned_ranks": 1,
    "torchrun": 2,
    "accelerate": 1,
    "accelerate_keeps_options": 1,
    "transformers": 1,
    "timm": 1,
}


def torchrun():
    place = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *place]


@pytest.mark.parametrize("name", RANKS)
def test_a_framework_trains_to_stocks_weights(photos, tmp_path, name):
    launcher = torchrun() if name == "torchrun" else [sys.executable]
    resumes = name.startswith(("lightning_resumes", "lightning_goes_on"))
    script = "resumed_trainers.py" if resumes else "trainers.py"
    command = [*launcher, TESTS / script, name, photos, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.count("equal\n")) == (0, RANKS[name]), done.stderr


def test_the_example_for_ranks_resumes_to_the_same_weights(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    script = CHECKOUT / "examples" / "ranks.py"
    for name, epochs in [("whole", 2), ("parts", 1), ("parts", 2)]:
        options = [f"--epochs={epochs}", "--batch-size=4", "--classes=3"]
        subprocess.run([*torchrun(), script, photos, tmp_path / name, *options], check=True)
    whole, parts = (torch.load(tmp_path / name) for name in ("whole", "parts"))
    assert (parts["step"], whole["step"]) == (12, 12)
    assert_same(dict(parts["model"]), dict(whole["model"]))
