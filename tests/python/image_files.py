"""Makes image files, and damages them."""

import io
import struct
import zlib

from parity import picture


def encoded(format, mode="RGB", size=(37, 53), **options):
    file = io.BytesIO()
    image = picture(*size).convert("I") if mode == "I;16" else picture(*size)
    image.convert(mode).save(file, format, **options)
    return file.getvalue()


def png_with(file, kind, body, before=b"IDAT"):
    at = file.index(before) - 4
    chunk = struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
    return file[:at] + chunk + file[at:]


def claim_enormous_size(path):
    picture(8, 8).save(path, "JPEG")
    file = path.read_bytes()
    at = file.index(b"\xff\xc0") + 5
    path.write_bytes(file[:at] + struct.pack(">HH", 60_000, 60_000) + file[at + 4 :])


def write_photos(root):
    """An image folder of 45 small files of several formats and sizes."""
    for number in range(45):
        folder = root / f"class{number % 3}"
        folder.mkdir(exist_ok=True)
        image = picture(24 + number * 7 % 40, 24 + number * 11 % 50, number)
        suffix = {3: "png", 7: "webp"}.get(number % 9, "jpg")
        image.save(folder / f"{number:02}.{suffix}", subsampling=number % 4 % 3)
    return root
