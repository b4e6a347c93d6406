"""Looks for transforms and datasets of files among all that a dataset's code can reach."""

from collections.abc import Iterable, Iterator
from typing import Any

from torchvision.datasets import CocoDetection, DatasetFolder

from .._cache import UNKNOWN_FILE_COUNT
from .._reach import reachable


def file_count(value: Any) -> int | None:
    """None unless it is one of torchvision's datasets of files."""
    if not issubclass(type(value), DatasetFolder | CocoDetection):
        return None
    files = vars(value).get("samples", vars(value).get("ids"))
    return len(files) if type(files) in (list, tuple) else UNKNOWN_FILE_COUNT


def find(roots: Iterable[Any], wanted: frozenset[type]) -> Iterator[Any]:
    """Instances of the `wanted` classes, file datasets and their transforms, outermost first."""
    wrappers: set[int] = set()
    for value in reachable(roots):
        has_files = file_count(value) is not None
        if type(value) in wanted or id(value) in wrappers or has_files:
            yield value
        if has_files:
            wrappers.add(id(vars(value).get("transform")))
