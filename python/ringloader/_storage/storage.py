"""The public settings for remote files."""

import dataclasses
import numbers
import os
import time
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from multiprocessing.context import get_spawning_popen
from typing import Any, Literal

from ringloader._runtime.options import checked_amount, checked_path
from .connection import Connection, is_s3


@dataclass(frozen=True, eq=False)
class Storage:
    """How files behind http(s) and s3 URLs are reached. It can be pickled, and holds no AWS key.

    Args:
        endpoint_url: Of an S3 service other than AWS. Like `region`, it comes from AWS's
            environment variables and files by default.
        region: A bucket in another region is found all the same.
        profile: In AWS's files.
        anonymous: Sends no credentials, for a public bucket.
        addressing_style: "virtual" puts the bucket in the host's name, and "path" in the path.
            It comes from AWS's files by default.
        requester_pays: Agrees to pay for requests to a bucket that demands it.
        headers: For http(s) URLs. They do not follow a redirect to another host.
        ca_bundle: A PEM file or a hashed folder of the authorities to trust, not the system's.
        timeout: Seconds to connect, and of silence, before another try.
        deadline: Seconds for one request, with all its retries.
        retries: After a 5xx, a 429, a reset, a short body or a timeout.
        max_bytes: A longer response or tar member is refused.
        buffer_bytes: The most memory for files that a loader fetches ahead.
        cache_dir: A folder in which to keep fetched files. Ranks and runs may share it.
        cache_bytes: The most that this folder takes.
    """

    _: KW_ONLY
    endpoint_url: str | None = None
    region: str | None = None
    profile: str | None = None
    anonymous: bool = False
    addressing_style: Literal["auto", "path", "virtual"] | None = None
    requester_pays: bool = False
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    ca_bundle: str | os.PathLike[str] | None = None
    timeout: float = 15
    deadline: float = 120
    retries: int = 12
    max_bytes: int = 256 << 20
    buffer_bytes: int = 256 << 20
    cache_dir: str | os.PathLike[str] | None = None
    cache_bytes: int = 16 << 30

    _began: int = field(default_factory=time.time_ns, init=False, repr=False)
    _connections: dict[tuple[int, bool], Connection] = field(
        default_factory=dict, init=False, repr=False
    )

    def __post_init__(self) -> None:
        own = vars(self)
        own.update({name: _seconds(name, own[name]) for name in ("timeout", "deadline")})
        for name in ("retries", "max_bytes", "buffer_bytes", "cache_bytes"):
            own[name] = checked_amount(name, own[name], 10_000 if name == "retries" else 1 << 60)
        for name in ("endpoint_url", "region", "profile", "addressing_style"):
            if not isinstance(own[name], str | None):
                raise TypeError(f"{name} should be a string or None, but got {own[name]!r}")
        for name in ("ca_bundle", "cache_dir"):
            own[name] = None if own[name] is None else checked_path(name, own[name])
        if self.ca_bundle is not None and not os.path.exists(self.ca_bundle):
            raise FileNotFoundError(f"ca_bundle {self.ca_bundle} is not a file or a folder")
        headers = own["headers"] = dict(self.headers or {})
        if not all(isinstance(text, str) for pair in headers.items() for text in pair):
            raise TypeError("headers should map strings to strings")
        self._connection_for("http://")  # The core checks the rest.

    def __getstate__(self) -> dict[str, Any]:
        """Only a worker's copy belongs to this run, and trusts what that has put in the cache."""
        began = self._began if get_spawning_popen() is not None else None
        return {**vars(self), "_connections": {}, "_began": began}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _began=state["_began"] or time.time_ns())

    def _connection_for(self, url: str) -> Connection:
        key = os.getpid(), is_s3(url)
        if (found := self._connections.get(key)) is None:
            settings = {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}
            del settings["_connections"]
            found = self._connections.setdefault(key, Connection(settings, signs=key[1]))
        return found


def _seconds(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} should be a number, but got {value!r}")
    if not float(value) >= 0:
        raise ValueError(f"{name} should be seconds, but got {value}")
    return float(value)


def checked_storage(storage: object) -> Storage:
    if not isinstance(storage, Storage | None):
        raise TypeError(f"storage should be a Storage or None, but got a {type(storage).__name__}")
    return storage or Storage()
