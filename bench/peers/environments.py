"""Each peer's environment: what it holds, and how it is made."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path


class PeerError(Exception):
    """A peer cannot be installed or run. The message goes in its row."""


@dataclass(frozen=True)
class Environment:
    name: str
    conda: tuple[str, ...]
    pip: tuple[str, ...]


_PYTHON = ("python=3.12", "pip", "numpy=2.5")
_TORCH = "pytorch-cpu=2.13.0"

DALI = Environment("dali", _PYTHON, ("nvidia-dali-cuda120==2.4.0",))
SPDL = Environment(
    "spdl",
    (*_PYTHON, _TORCH, "ffmpeg=9.0.2"),
    ("spdl==0.8.0", "spdl-core==0.8.0", "spdl-io==0.8.0"),
)
TURBOLOADER = Environment("turboloader", (*_PYTHON, _TORCH), ("turboloader==2.39.0",))
# FFCV comes as source, and builds against OpenCV 4 and TurboJPEG.
FFCV = Environment(
    "ffcv",
    (
        "python=3.11",
        "pip",
        "numpy=2.4",
        "numba=0.68.0",
        "pytorch-cpu=2.10.0",
        "torchvision=0.26.0=cpu*",
        "libopencv=4.13.0=headless*",
        "py-opencv=4.13.0=headless*",
        "libjpeg-turbo=3.2.0",
        "cxx-compiler",
        "pkg-config",
        "setuptools",
    ),
    ("ffcv==1.0.2",),
)


def last_line(log: Path) -> str:
    return (log.read_text(errors="replace").strip() or "no message").splitlines()[-1].strip()


def install(environment: Environment, root: Path) -> Path:
    """Returns the environment's prefix, and makes it unless it is there with the same pins."""
    prefix = root / environment.name
    stamp = prefix / ".installed"
    pins = "\n".join(environment.conda + environment.pip)
    if stamp.exists() and stamp.read_text() == pins:
        return prefix
    client = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
    if client is None:
        raise PeerError("not installed: put micromamba, mamba or conda on PATH")

    print(f"installing {environment.name} in {prefix}", file=sys.stderr)
    root.mkdir(parents=True, exist_ok=True)
    stamp.unlink(missing_ok=True)
    verb = "install" if (prefix / "conda-meta").exists() else "create"
    channel = ["--override-channels", "--channel", "conda-forge"]
    pip = [prefix / "bin" / "python", "-m", "pip"]
    log = root / f"{environment.name}.log"
    with log.open("w") as output:
        for command in (
            [client, verb, "--yes", "--prefix", prefix, *channel, *environment.conda],
            [client, "run", "--prefix", prefix, *pip, "install", *environment.pip],
        ):
            if subprocess.run(command, stdout=output, stderr=output).returncode != 0:
                raise PeerError(f"not installed: {last_line(log)} (see {log})")
    stamp.write_text(pins)
    return prefix
