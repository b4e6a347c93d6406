"""A storage as one process uses it, for either S3 or plain HTTP."""

import os
import ssl
import threading
import time
from typing import Any

from ringloader import _core
from ringloader._runtime.errors import describe_location
from .aws import Aws

PATIENCE_SECONDS = 0.05  # How long a wait goes without a look at signals and credentials.
_ERRORS = {
    _core.ProblemKind.missing: FileNotFoundError,
    _core.ProblemKind.forbidden: PermissionError,
    _core.ProblemKind.unreachable: ConnectionError,
    _core.ProblemKind.timed_out: TimeoutError,
}
_SCHEMES = ("s3://", "https://", "http://")
_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")


def is_url(location: object) -> bool:
    return isinstance(location, str) and location[:8].lower().startswith(_SCHEMES)


def is_s3(location: object) -> bool:
    return isinstance(location, str) and location[:5].lower() == "s3://"


def error_of(problem: _core.Problem, url: str | None = None) -> OSError:
    message = problem.cause if url is None else f"{describe_location(url)}: {problem.cause}"
    return _ERRORS.get(problem.kind, OSError)(message)


def _pythons_authorities() -> str:
    """The wheel's libcurl cannot know where this system keeps them."""
    paths = ssl.get_default_verify_paths()
    return paths.cafile or paths.capath or paths.openssl_cafile


class Connection:
    def __init__(self, settings: dict[str, Any], signs: bool) -> None:
        aws = Aws(settings["profile"], settings["anonymous"]) if signs else None
        bundles = [settings["ca_bundle"], aws and aws.ca_bundle(), *map(os.getenv, _CA_VARIABLES)]
        self.core = _core.Storage(
            settings["endpoint_url"] or (aws.endpoint() if aws else ""),
            settings["region"] or (aws.region() if aws else ""),
            next(filter(None, bundles), "") or _pythons_authorities(),
            [f"{name}: {value}" for name, value in settings["headers"].items()],
            *(settings[name] for name in ("timeout", "deadline", "retries")),
            *(settings[name] for name in ("max_bytes", "buffer_bytes")),
            settings["cache_dir"] or "",
            settings["cache_bytes"],
            settings["_began"],
            # As in OpenSSL, it goes with SSL_CERT_FILE, the last of them.
            "" if any(bundles[:-1]) else os.getenv("SSL_CERT_DIR", ""),
            settings["addressing_style"] or (aws.addressing_style() if aws else ""),
            bool(settings["requester_pays"]),
        )
        self.downloads = _core.Downloads(self.core)
        """For callers that wait at once for what they add."""
        self._aws = aws
        self._lock = threading.Lock()
        self._next_look = 0.0
        self._given: int | None = None
        self.attend()

    def attend(self) -> None:
        """Keeps the credentials fresh. Call it before requests, and while waiting for them."""
        if self._aws is None:
            return
        with self._lock:
            are_stale = self.core.has_stale_credentials()
            if are_stale or time.monotonic() >= self._next_look:
                found = self._aws.credentials(look_again=are_stale)
                if are_stale or hash(found) != self._given:  # The same ones fail what waits.
                    self.core.set_credentials(*found)
                    self._given = hash(found)
                self._next_look = time.monotonic() + 1

    def start(
        self, url: str, offset: int = 0, length: int = 0, like: _core.Response | None = None
    ) -> _core.Download:
        """It goes straight to where `like`, another part of the file, was redirected to."""
        self.attend()
        return self.downloads.add(url, offset, length, like)

    def finish(self, download: _core.Download, url: str | None) -> _core.Response:
        """An error names the `url`, if there is one."""
        while not download.wait(PATIENCE_SECONDS):
            self.attend()
        if (problem := (response := download.take()).problem) is not None:
            raise error_of(problem, url)
        return response
