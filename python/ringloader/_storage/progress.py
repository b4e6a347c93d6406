"""A progress bar that shows only when the work is slow."""

from typing import Any

from tqdm import tqdm

SILENT_SECONDS = 1.0


class _Bar(tqdm):  # type: ignore[misc]
    monitor_interval = 0  # Its thread would outlive it.


def progress_bar(description: str, unit: str, total: int | None = None) -> Any:
    return _Bar(desc=description, unit=unit, total=total, delay=SILENT_SECONDS, miniters=0)
