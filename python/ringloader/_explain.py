"""Puts a loader's path into words."""

from collections import Counter

from ringloader import _core
from ringloader._compat.loader import Loader
from ringloader._plan.guards import name_of
from ringloader._plan.path import NativePath, PythonPath, StockPath
from ringloader._runtime.reports import IMAGES, Explanation, describe_images, files_and_renders


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def explain_native(loader: Loader, path: NativePath, num_threads: int) -> Explanation:
    plan, data, threads = path.plan, path.data, _count(num_threads, "thread")
    chains = (chain for images in plan.collation.images for chain in images.chains)
    texts = dict.fromkeys(text for chain in chains for text in chain.descriptions)
    details = [("native", text) for text in texts]
    if plan.random:
        streams = f"{_count(loader.num_workers, 'stream')}, seeded as stock seeds its workers"
        details.append(("random", streams if loader.num_workers else "torch's global generator"))
    if (decoding := plan.decoding) and (others := set(_core.Format) - decoding.formats):
        names = ", ".join(sorted(format.name.upper() for format in others))
        details.append((decoding.library, f"decodes {names}, as its settings or build differ"))
    if data is not None and data.frozen:
        labels = ", ".join(dict.fromkeys(source.label for source in data.frozen))
        details.append(("snapshot", f"{labels}: too large to copy, so one forked process holds it"))
    if loader.num_workers and path.streams is None:
        name = name_of(loader.worker_init_fn)
        details.append(("workers", f"start to run {name}, and stay if that changes the dataset"))
    work = f"gathered from memory by up to {threads}"
    work = work if plan.decoding is None else f"loaded by {threads}"
    summary = f"{plan.description} is {work}, with no worker processes"
    return Explanation("native", (), summary, tuple(details))


def explain_python(
    loader: Loader, path: PythonPath | StockPath, tally: Counter[str] | None, flaws: dict[str, str]
) -> Explanation:
    """`tally` is what the hybrid path has counted. None if it has yet to load images, and will."""
    workers = loader.num_workers
    place = f"{workers} worker process{'es' * (workers > 1)}" if workers else "the training process"
    summary = f"{name_of(loader.dataset)} runs in {place}"
    summary += ", under torch's own loader" * isinstance(path, StockPath)
    if tally is None:
        lines = ["the dataset seems to load images, so Pillow's calls will be native"]
    else:
        lines = [f"native kernels have made {tally[IMAGES]:,} images"] * (tally[IMAGES] > 0)
        lines += describe_images(*files_and_renders(tally))
    details = [("images", line) for line in lines]
    details += [("left out", f"{name}, as {flaw}") for name, flaw in flaws.items()]
    is_hybrid = tally is None or tally[IMAGES] > 0
    return Explanation("hybrid" if is_hybrid else "python", (path.reason,), summary, tuple(details))
