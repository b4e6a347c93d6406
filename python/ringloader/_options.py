"""Where a loader keeps the arguments that stock does not have."""

from typing import Any


def own_options(loader: Any) -> dict[str, Any]:
    """Empty for a stock loader after `install()`, whose attributes are the user's."""
    return vars(loader) if hasattr(type(loader), "_has_options") else {}


def fetch_threads_of(loader: Any) -> int:
    return int(own_options(loader).get("fetch_threads", 1))
