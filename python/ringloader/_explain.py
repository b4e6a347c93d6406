"""Puts a loader's path into words."""

from ringloader import _core
from ringloader._compat.loader import Loader
from ringloader._plan.guards import name_of
from ringloader._plan.path import NativePath, PythonPath, StockPath
from ringloader._runtime.reports import Explanation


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


def explain_python(loader: Loader, path: PythonPath | StockPath, chains: list[str]) -> Explanation:
    """`chains` describe the transforms that the kernels take over."""
    workers = loader.num_workers
    place = f"{workers} worker process{'es' * (workers > 1)}" if workers else "the training process"
    summary = f"{name_of(loader.dataset)} runs in {place}"
    summary += ", under torch's own loader" * isinstance(path, StockPath)
    details = tuple(("native", chain) for chain in chains)
    return Explanation("hybrid" if chains else "python", (path.reason,), summary, details)
