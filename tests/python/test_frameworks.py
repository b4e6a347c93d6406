"""Each framework trains through ringloader to exactly the weights that stock gives."""

import subprocess
import sys
from pathlib import Path

import pytest

RANKS = {"lightning": 1, "lightning_on_two_ranks": 2, "accelerate": 1, "transformers": 1, "timm": 1}


@pytest.mark.parametrize("name", RANKS)
def test_a_framework_trains_to_stocks_weights(photos, tmp_path, name):
    command = [sys.executable, Path(__file__).with_name("trainers.py"), name, photos, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.count("equal\n")) == (0, RANKS[name]), done.stderr
