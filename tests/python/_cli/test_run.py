"""`python -m ringloader run` and `info`."""

import os
import subprocess
import sys

import pytest
import torch

import ringloader
from ringloader import _core
from ringloader._cli import info
from ringloader._compat.features import Feature
from ringloader._plan.vision import known

SCRIPT = """
import sys
import torch
from torch.utils.data import DataLoader
import neighbour

class Squares:
    def __len__(self):
        return 3
    def __getitem__(self, index):
        return sum(index for _ in range(index))

def rank(number):
    assert DataLoader([1]).explain().path == "native"

if __name__ == "__main__":
    torch.multiprocessing.spawn(rank)
    loader = DataLoader(Squares(), None, num_workers=1, multiprocessing_context="spawn")
    print(list(loader), loader.stats().batches, sys.argv[1:])
    sys.exit(7)
"""


def run(*arguments, **options):
    command = [sys.executable, "-m", "ringloader", "run", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


@pytest.mark.parametrize("as_module", [False, True])
def test_run_gives_a_script_its_arguments_and_its_status(tmp_path, as_module):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").touch()
    target = ["-m", "train"] if as_module else [tmp_path / "train.py"]
    done = run(*target, "--help", "-m", "--", "x", cwd=tmp_path if as_module else None)
    assert (done.returncode, done.stdout) == (7, "[0, 1, 4] 3 ['--help', '-m', '--', 'x']\n")


def test_run_names_a_missing_script():
    done = run("nowhere.py")
    assert (done.returncode, "there is no script nowhere.py" in done.stderr) == (2, True)


STARTS_RANKS = """
import subprocess, sys

PROGRAMS = [
    "from torch.utils.data import DataLoader; print(DataLoader([1]).explain().path)",
    "import ringloader, torch; print(torch.utils.data.DataLoader([1]).explain().path)",
    "import sys, sitecustomize; print('torch' in sys.modules, sitecustomize.IS_THE_USERS)",
]
for program in PROGRAMS:
    subprocess.run([sys.executable, "-c", program], check=True)
"""


def test_run_reaches_a_python_that_is_started_anew_once_that_imports_torch(tmp_path):
    (tmp_path / "train.py").write_text(STARTS_RANKS)
    (tmp_path / "sitecustomize.py").write_text("IS_THE_USERS = True")
    done = run(tmp_path / "train.py", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert done.stdout.split() == ["native", "native", "False", "True"], done.stderr


LIGHTNING = """
import lightning, torch

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)
    def training_step(self, batch):
        return self.layer(batch).sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False)
trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, **quiet)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.rand(16, 2), 4))
with open(f"rank{trainer.global_rank}", "w") as file:
    print(trainer.train_dataloader.stats().native_batches, file=file)
trainer.strategy.barrier()
"""


def test_run_reaches_the_ranks_that_lightning_starts(tmp_path):
    (tmp_path / "train.py").write_text(LIGHTNING)
    done = run("train.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert [(tmp_path / f"rank{n}").read_text() for n in range(2)] == ["2\n"] * 2


def test_info_has_the_versions_the_instruction_set_and_the_decoders():
    text = info.describe_installation()
    wanted = ringloader.__version__, torch.__version__, _core.vector_targets()[0], "libjpeg-turbo"
    assert all(part in text for part in (*wanted, "libcurl/", "stepped aside  nothing"))


@pytest.mark.falls_back
def test_info_names_the_checks_that_fail(monkeypatch):
    def torch_division():
        return 1 / 0

    monkeypatch.setattr(Feature, "all", [])
    Feature(torch_division)
    monkeypatch.setitem(known.OPS, "RandomHorizontalFlip", known.OPS["RandomVerticalFlip"])
    lines = [line for line in info.describe_installation().splitlines() if "stepped aside" in line]
    assert len(lines) == 2
    assert "RandomHorizontalFlip" in lines[0]
    assert "torch division" in lines[1]
