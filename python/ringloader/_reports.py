"""What `explain()` and `stats()` return."""

from dataclasses import dataclass, field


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
    """How often the hybrid path's kernels transformed an image."""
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

    def __repr__(self) -> str:
        total = sum(self.seconds.values())
        lines = [f"{self.batches:,} batches; the trainer waited {self.waited:.0%} of its time"]
        lines += [
            f"  {stage:<12} {seconds:9.3f} s {seconds / total:4.0%}"
            for stage, seconds in self.seconds.items()
            if seconds > 0
        ]
        if self.cache_hits:
            held = f"{self.cache_bytes / 1e6:,.1f} MB"
            lines.append(
                f"The cache holds {held}, and has helped with {self.cache_hits:,} samples."
            )
        return "\n".join([*lines, self.advice])
