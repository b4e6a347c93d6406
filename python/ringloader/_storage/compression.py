"""Decompresses a shard as its bytes arrive."""

import bz2
import importlib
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


class _Gzip:
    """With the interface that the other formats' decompressors have."""

    eof, needs_input, unused_data = False, True, b""

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(16 + zlib.MAX_WBITS)

    def decompress(self, chunk: bytes, most: int) -> bytes:
        result = self._zlib.decompress(self._zlib.unconsumed_tail + chunk, most)
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        self.needs_input = len(result) < most
        return result


def _decompressor(compression: str) -> tuple[Any, type[Exception]]:
    """With the error that it raises for damage."""
    if compression == "gzip":
        return _Gzip(), zlib.error
    if compression == "xz":
        return lzma.LZMADecompressor(lzma.FORMAT_XZ), lzma.LZMAError
    if compression == "bzip2":
        return bz2.BZ2Decompressor(), OSError
    zstd = importlib.import_module(
        "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    )
    options = {zstd.DecompressionParameter.window_log_max: _LARGEST_ZSTD_WINDOW}
    return zstd.ZstdDecompressor(options=options), zstd.ZstdError


def decompressed(chunks: Iterator[bytes], compression: str, name: str) -> Iterator[bytes]:
    """Streams may follow each other. `lzma.open` and `bz2.open` pass over one that is damaged."""
    stream: Any = None
    failure = f"{name}: its {compression} stream cannot be read"
    for chunk in chunks:
        rest = chunk
        while rest or (stream and not stream.needs_input):
            if stream is None:
                if not (rest := rest.lstrip(b"\0")):
                    break
                stream, damage = _decompressor(compression)
            try:
                result, rest = stream.decompress(rest, 1 << 20), b""
            except damage as error:
                raise OSError(f"{failure}: {error}") from None
            if stream.eof:
                rest, stream = stream.unused_data, None
            yield result
    if stream is not None:
        raise OSError(f"{failure}: it is truncated")
