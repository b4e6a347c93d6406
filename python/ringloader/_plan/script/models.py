"""Library code in a form that the tracer can follow, and helpers that scripts call."""

import bisect
from collections.abc import Iterator
from typing import Any, NoReturn

# These are traced as the user's code is.


def samples_of(fetch: Any, indices: Any) -> list[Any]:
    return [fetch(index) for index in indices]


def concatenated(datasets: Any, ends: Any, index: Any) -> Any:
    if index < 0:
        if -index > ends[-1]:
            raise ValueError("absolute value of index should not exceed dataset length")
        index = ends[-1] + index
    start = 0
    for dataset, end in zip(datasets, ends, strict=True):
        if index < end:
            return dataset[index - start if start else index]
        start = end
    raise IndexError("list index out of range")


def either(test: Any, usual: Any, other: Any) -> Any:
    return usual() if test else other()


def mapped(function: Any, items: Any) -> list[Any]:
    return [function(item) for item in items]


def in_chunks(ends: Any, starts: Any, chunks: Any, row: Any) -> Any:
    """Of an Arrow column of numbers."""
    chunk = bisect.bisect_right(ends, row)
    return chunks[chunk][row - starts[chunk]]


def in_ragged_chunks(ends: Any, starts: Any, chunks: Any, offsets: Any, row: Any) -> Any:
    """Of an Arrow column of lists or text."""
    chunk = bisect.bisect_right(ends, row)
    at, bounds = row - starts[chunk], offsets[chunk]
    return chunks[chunk][bounds[at] : bounds[at + 1]]


# These run as they are.


def exactly(sequence: Any, count: int) -> tuple[Any, ...]:
    if len(items := tuple(sequence)) != count:
        raise ValueError(f"expected {count} values to unpack, but got {len(items)}")
    return items


def around(sequence: Any, before: int, after: int) -> tuple[Any, ...]:
    """For `a, *rest, z = sequence`."""
    if (end := len(items := list(sequence)) - after) < before:
        raise ValueError(f"not enough values to unpack (expected at least {before + after})")
    return *items[:before], items[before:end], *items[end:]


def zipped(rows: Any, **options: Any) -> Iterator[Any]:
    return zip(*rows, **options)  # noqa: B905


def sorted_by(items: list[Any], keys: list[Any], reverse: Any = False) -> list[Any]:
    return [items[at] for at in sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)]


def extreme(items: list[Any], keys: list[Any], pick: Any) -> Any:
    return items[pick(range(len(items)), key=keys.__getitem__)]


def throw(error: Any) -> NoReturn:
    raise error
