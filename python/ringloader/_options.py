"""Where a loader keeps the arguments that stock does not have."""

from typing import Any

from ._ray.cluster import Ray


def own_options(loader: Any) -> dict[str, Any]:
    """Empty for a stock loader after `install()`, whose attributes are the user's."""
    return vars(loader) if hasattr(type(loader), "_has_options") else {}


def remote_of(loader: Any) -> Ray | None:
    """Code for stock may keep something of its own under this name."""
    remote = own_options(loader).get("remote")
    return remote if type(remote) is Ray else None


def fetch_threads_of(loader: Any) -> int:
    return int(own_options(loader).get("fetch_threads", 1))
