"""What `explain()` and `stats()` return."""

import os
from collections import Counter
from dataclasses import dataclass, field

from torch.utils.data import IterableDataset

from ringloader._compat.loader import Loader
from .options import Options

# What the hybrid path counts. The last is followed by the name of a function.
IMAGES, DECODED, DECODED_ELSEWHERE, RENDERED_FOR = "images", "decoded", "elsewhere", "rendered for "


def files_and_renders(tally: Counter[str]) -> tuple[int, int, dict[str, int]]:
    """The last three fields of `Stats`."""
    renders = ((key, n) for key, n in tally.most_common() if key.startswith(RENDERED_FOR))
    early = {key.removeprefix(RENDERED_FOR): count for key, count in renders}
    return tally[DECODED], tally[DECODED_ELSEWHERE], early


def describe_images(ours: int, others: int, early: dict[str, int]) -> list[str]:
    lines = [f"ringloader decoded {ours:,} of {ours + others:,} files"] * (ours + others > 0)
    calls = ", ".join(f"{name} ({count:,} times)" for name, count in [*early.items()][:3])
    return lines + [f"Pillow needed the pixels for {calls}"] * bool(early)


@dataclass(frozen=True, repr=False)
class Explanation:
    path: str
    """ "native", "hybrid" or "python"."""
    reasons: tuple[str, ...]
    """Why the path is not a faster one."""
    _summary: str = ""
    _details: tuple[tuple[str, str], ...] = field(default=())

    def __repr__(self) -> str:
        rows = [*(("because", reason) for reason in self.reasons), *self._details]
        lines = (f"  {label:<9} {text}" for label, text in rows)
        return "\n".join([f"{self.path}: {self._summary}", *lines])


@dataclass(frozen=True, repr=False)
class Stats:
    """Totals since the loader was made."""

    batches: int
    native_batches: int
    """Batches that the native path made."""
    hybrid_images: int
    """How often the hybrid path's kernels made an image's pixels."""
    fallback_files: int
    """Files in native batches that Pillow decoded, as no native decoder is proved to match it."""
    skipped: int
    """Samples that `on_error="skip"` left out."""
    seconds: dict[str, float]
    """By stage, summed over threads and workers."""
    waited: float
    """The share of its time in the loop that the trainer spent inside `iter()` and `next()`."""
    bottleneck: str | None
    """ "consumer", or the stage that holds the trainer up. None before the first batch."""
    advice: str
    cache_hits: int = 0
    """Samples that were made from kept pixels or with a kept index."""
    cache_bytes: int = 0
    """What the cache holds now."""
    decoded_files: int = 0
    """Files that your code opened, and ringloader decoded."""
    other_files: int = 0
    """Files that your code opened, and Pillow, OpenCV or torchvision decoded."""
    early_renders: dict[str, int] = field(default_factory=dict)
    """By the name of the call: how often a deferred image had to become an ordinary one."""
    native_samples: int = 0
    """Samples that were made natively for a `collate_fn` that is Python code."""

    def __repr__(self) -> str:
        total = sum(self.seconds.values())
        lines = [f"{self.batches:,} batches; the trainer waited {self.waited:.0%} of its time"]
        lines += [
            f"  {stage:<12} {seconds:9.3f} s {seconds / total:4.0%}"
            for stage, seconds in self.seconds.items()
            if seconds > 0
        ]
        if hits := self.cache_hits:
            held = f"{self.cache_bytes / 1e6:,.1f} MB"
            lines.append(f"The cache holds {held}, and has helped with {hits:,} samples.")
        images = describe_images(self.decoded_files, self.other_files, self.early_renders)
        return "\n".join([*lines, *(f"{line}." for line in images), self.advice])


def _for_storage(loader: Loader, is_native: bool, uses_network: bool) -> str:
    if uses_network:
        return "give the Storage a cache_dir or more buffer_bytes, or move closer to the data"
    if is_native:
        return "use a faster disk"
    if isinstance(loader.dataset, IterableDataset):
        return "overlap more reads with more workers, or with interleave() over several loaders"
    if (threads := Options.of(loader).fetch_threads) > 1:
        return f"raise fetch_threads from {threads}, or use faster storage"
    return (
        "your code mostly waits, so pass fetch_threads=16 if it is thread-safe, or raise "
        "num_workers, to overlap more reads"
    )


def advice_on(bottleneck: str | None, loader: Loader, is_native: bool, uses_network: bool) -> str:
    if bottleneck is None:
        return "No batch has been loaded yet."
    if (workers := loader.num_workers) == 0:
        parallel = "set num_workers to 1 or more, so that loading overlaps training"
    elif Options.of(loader).remote is not None:
        parallel = "give ringloader.Ray more cpus, or more workers and as many num_workers"
    elif is_native:
        parallel = "give this process more cores"
    elif workers < (cores := len(os.sched_getaffinity(0))):
        parallel = f"raise num_workers towards the {cores} cores"
    else:
        parallel = "give this process more cores and workers"
    name, remedy = {
        "consumer": ("the consumer", "the loader keeps up, so speed up the training step"),
        "storage": ("storage", _for_storage(loader, is_native, uses_network)),
        "decoding": ("decoding", f'try cache="pixels", store smaller images, or {parallel}'),
        "augmenting": ("augmenting", f"use a smaller output size, or {parallel}"),
        "gathering": ("gathering from memory", "use larger batches or a smaller dtype"),
        "python": ("Python code", f"see what explain() says keeps it there, or {parallel}"),
        "transfer": ("transfer from the workers", "return fewer Python objects, as arrays"),
        "start-up": ("starting workers", "pass persistent_workers=True"),
    }[bottleneck]
    return f"The bottleneck is {name}: {remedy}."


def advice_on_workers(waited: float, worked: float) -> str:
    return (
        f" The workers cost more than they do: the trainer waited {waited:.3f} s for work that "
        f"took them {worked:.3f} s, so try num_workers=0."
    )
