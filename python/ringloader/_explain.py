"""Puts a loader's path into words."""

from typing import Any

from torch.utils.data import DataLoader

from . import _core
from ._facts import name_of
from ._plan import Plan
from ._program.sources import Data
from ._reports import Explanation


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def explain_native(
    loader: DataLoader[Any],
    plan: Plan,
    data: Data | None,
    num_threads: int | None,
    needs_trial: bool,
) -> Explanation:
    threads = _count(num_threads or _core.default_thread_count(), "thread")
    chains = (chain for images in plan.collation.images for chain in images.chains)
    details = [
        ("native", text) for text in dict.fromkeys(d for c in chains for d in c.descriptions)
    ]
    if plan.random:
        streams = f"{_count(loader.num_workers, 'stream')}, seeded as stock seeds its workers"
        details.append(("random", streams if loader.num_workers else "torch's global generator"))
    if (decoding := plan.decoding) and (others := set(_core.Format) - decoding.formats):
        names = ", ".join(sorted(format.name.upper() for format in others))
        details.append((decoding.library, f"decodes {names}, as its settings or build differ"))
    if data is not None and data.frozen:
        labels = ", ".join(dict.fromkeys(source.label for source in data.frozen))
        details.append(("snapshot", f"{labels}: too large to copy, so one forked process holds it"))
    if needs_trial:
        name = name_of(loader.worker_init_fn)
        details.append(("workers", f"start to run {name}, and stay if that changes the dataset"))
    work = f"gathered from memory by up to {threads}"
    work = work if plan.decoding is None else f"loaded by {threads}"
    return Explanation(
        "native", (), f"{plan.description} is {work}, with no worker processes", tuple(details)
    )


def explain_python(loader: DataLoader[Any], reason: str, runs: list[str]) -> Explanation:
    """`runs` describe the transforms that the kernels take over."""
    workers = loader.num_workers
    place = f"{workers} worker process{'es' * (workers > 1)}" if workers else "the training process"
    summary = f"{name_of(loader.dataset)} runs in {place}"
    details = tuple(("native", run) for run in runs)
    return Explanation("hybrid" if runs else "python", (reason,), summary, details)
