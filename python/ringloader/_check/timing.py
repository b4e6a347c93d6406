"""Times a loader with a consumer that does no work."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

from ringloader._compat.fallbacks import note_fallback

Epoch = Callable[[], AbstractContextManager[Iterator[object]]]


class Timing(NamedTuple):
    speed: float | None  # In batches a second.
    reached: int | None = None  # How many batches it took, unless those were whole epochs.
    has_raised: bool = False


def measure(epoch: Epoch, burst: int, seconds: float, most: int | None = None) -> Timing:
    """Of whole epochs if they are short, since starting workers then counts. Else of a steady run.

    Stock's workers deliver a `burst` of batches at once, so a steady run begins and ends with one.
    """
    epochs: list[tuple[int, float]] = []
    while sum(took for _, took in epochs) < seconds:
        count = 0
        steady = start = time.perf_counter()
        try:
            with epoch() as batches:
                for count, _ in enumerate(batches, 1):
                    now = time.perf_counter()
                    steady = now if count == burst else steady
                    is_enough = count % burst == 0 and count >= 4 * burst and now - steady > seconds
                    if count > burst and (is_enough or count == most):
                        return Timing((count - burst) / (now - steady), count)
        except Exception as error:
            note_fallback(error)
            return Timing(None, count, has_raised=True)
        if count == 0:
            return Timing(None)
        epochs.append((count, time.perf_counter() - start))
    counts, times = zip(*(epochs[1:] or epochs), strict=True)
    return Timing(sum(counts) / sum(times))
