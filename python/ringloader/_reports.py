"""What `explain()` and `stats()` return."""

from dataclasses import dataclass, field


@dataclass(frozen=True, repr=False)
class Explanation:
    path: str
    """ "native" or "python"."""
    reasons: tuple[str, ...]
    """Why the path is not a faster one."""
    _summary: str = ""
    _details: tuple[tuple[str, str], ...] = field(default=())

    def __repr__(self) -> str:
        rows = [*(("because", reason) for reason in self.reasons), *self._details]
        lines = (f"  {label:<9} {text}" for label, text in rows)
        return "\n".join([f"{self.path}: {self._summary}", *lines])


@dataclass
class Stats:
    """Totals since the loader was made."""

    native_batches: int = 0
    """Batches that the native path made."""
    fallback_files: int = 0
    """Files in those batches that Pillow decoded, since no native decoder is proved to match it."""
    skipped: int = 0
    """Samples that `on_error="skip"` left out."""
