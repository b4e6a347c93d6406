"""Decompresses a shard as its bytes arrive."""

import bz2
import gzip
import importlib
import io
import lzma
import sys
import zlib
from collections.abc import Iterator
from typing import Any

_FORMATS = {
    b"\x1f\x8b\x08": "gzip",
    b"\xfd7zXZ\0": "xz",
    **{b"BZh%d1AY&SY" % level: "bzip2" for level in range(1, 10)},
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x50\x2a\x4d\x18": "zstd",  # pzstd begins with a frame that is skipped.
}
_LARGEST_ZSTD_WINDOW = 31  # In bits, as with `zstd --long=31`.


def compression_of(start: bytes) -> str | None:
    return next((name for magic, name in _FORMATS.items() if start.startswith(magic)), None)


class _Chunks(io.RawIOBase):
    failure: Exception | None = None  # It is the storage's, and says nothing about the format.

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            self._rest = self._rest or memoryview(next(self._chunks, b""))
        except OSError as error:
            self.failure = error
            raise
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def _opened(file: Any, compression: str) -> tuple[Any, type[Exception]]:
    """With the error that it raises for damage, beside OSError."""
    if compression == "gzip":
        return gzip.open(file), zlib.error
    if compression != "zstd":
        return (lzma if compression == "xz" else bz2).open(file), lzma.LZMAError
    zstd = importlib.import_module(
        "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    )
    options = {zstd.DecompressionParameter.window_log_max: _LARGEST_ZSTD_WINDOW}
    return zstd.open(file, options=options), zstd.ZstdError


def decompressed(chunks: Iterator[bytes], compression: str, name: str) -> Iterator[bytes]:
    file, damage = _opened(io.BufferedReader(source := _Chunks(chunks)), compression)
    try:
        while chunk := file.read1(1 << 20):
            yield chunk
    except (OSError, EOFError, damage) as error:
        if error is source.failure:
            raise
        cause = "it is truncated" if isinstance(error, EOFError) else error
        raise OSError(f"{name}: its {compression} stream cannot be read: {cause}") from None
