"""Any file gives Pillow's pixels, or Pillow's exception type with the file's path."""

import random
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile, PngImagePlugin
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from image_files import encoded, png_with
from parity import compare, drain, picture
from ringloader import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def listing(dataset, paths, *steps):
    dataset.samples = [(str(path), 0) for path in paths]
    dataset.transform = v1.Compose([*steps, v1.PILToTensor()])
    return dataset


def write_all(folder, files):
    paths = [folder / f"{number}.jpg" for number in range(len(files))]
    for path, file in zip(paths, files, strict=True):
        path.write_bytes(file)
    return paths


def assert_as_pillow(dataset, paths):
    """Returns how many of the files Pillow had to decode."""
    loader = DataLoader(listing(dataset, paths))
    iterator = iter(loader)
    for path in paths:
        try:
            with open(path, "rb") as file:
                expected = np.array(Image.open(file).convert("RGB"))
        except Exception as error:
            expected = type(error)
        if isinstance(expected, type):
            with pytest.raises(expected) as raised:
                next(iterator)
            assert raised.type is expected
            assert str(path) in str(raised.value)
        else:
            assert torch.equal(next(iterator)[0][0].permute(1, 2, 0), torch.tensor(expected)), path
    assert loader.explain().path == "native"
    return loader.stats().fallback_files


def jpeg_with(marker, body):
    file = encoded("JPEG")
    return file[:2] + struct.pack(">HH", marker, len(body) + 2) + body + file[2:]


def test_common_forms_are_decoded_natively(dataset, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    text = PngImagePlugin.PngInfo()
    text.add_text("Comment", "words " * 500, zip=True)
    files = [
        *(encoded("JPEG", subsampling=s, progressive=p) for s in (0, 1, 2) for p in (0, 1)),
        encoded("JPEG", "L"),
        encoded("JPEG", keep_rgb=True),
        encoded("JPEG", exif=exif, comment="a comment", icc_profile=bytes(200)),
        encoded("JPEG", restart_marker_blocks=3),
        encoded("JPEG") + b"bytes behind the end",
        *(encoded("PNG", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        encoded("PNG", "P", transparency=3),
        encoded("PNG", "RGB", transparency=(1, 2, 3), pnginfo=text, icc_profile=bytes(3000)),
        png_with(encoded("PNG"), b"gAMA", struct.pack(">I", 30000)),
        *(encoded("WEBP", mode, lossless=flag) for mode in ("RGB", "RGBA") for flag in (0, 1)),
    ]
    assert assert_as_pillow(dataset, write_all(tmp_path, files)) == 0


def test_rare_forms_are_left_to_pillow(dataset, tmp_path):
    frames = {"save_all": True, "append_images": [picture(37, 53, 1)]}
    files = [
        encoded("JPEG", "CMYK"),
        encoded("PNG", "I;16"),
        *(encoded(format) for format in ("BMP", "PPM", "TIFF", "GIF")),
        *(encoded(format, **frames) for format in ("PNG", "WEBP")),
    ]
    assert assert_as_pillow(dataset, write_all(tmp_path, files)) == len(files)


def test_metadata_that_only_pillow_trips_over(dataset, tmp_path):
    png = encoded("PNG")
    one_byte_dpi = (8, 2, 0x011A, 1, 1, 72, 0x0128, 3, 1, 2, 0)
    bomb = zlib.compress(bytes(2 << 20))
    files = [
        jpeg_with(0xFFE0, b"JFIF\0"),
        jpeg_with(0xFFEE, b"Adobe"),
        jpeg_with(0xFFE2, b"ICC_PROFILE\0"),
        jpeg_with(0xFFED, b"Photoshop 3.0\x008BIM\x04\x04"),
        jpeg_with(0xFFE1, b"Exif\0\0nonsense"),
        jpeg_with(0xFFE1, b"Exif\0\0II*\0" + struct.pack("<IH" + "HHII" * 2 + "I", *one_byte_dpi)),
        png_with(png, b"zTXt", b"key\0\0" + bomb),
        png_with(png, b"zTXt", b"key\0\0" + bomb, before=b"IEND"),
        png_with(png, b"iCCP", b"name\0\0" + bomb),
        png_with(png, b"iTXt", b"key\0\1\0\0\0" + bomb),
        png_with(png, b"tEXt", b"interlace\0yes"),
        *(png_with(png, kind, b"") for kind in (b"gAMA", b"sRGB", b"pHYs", b"tRNS", b"acTL")),
    ]
    assert_as_pillow(dataset, write_all(tmp_path, files))


@pytest.mark.parametrize("truncated_allowed", [False, True])
@pytest.mark.parametrize(
    "original",
    [
        encoded("JPEG", subsampling=2),
        encoded("JPEG", subsampling=0, restart_marker_rows=1),
        encoded("JPEG", progressive=True),
        encoded("PNG", "P"),
        encoded("WEBP"),
        encoded("WEBP", "RGBA", lossless=True),
    ],
    ids=["jpeg", "restarts", "progressive", "png", "webp", "lossless"],
)
def test_damaged_files_come_out_as_under_stock(
    dataset, tmp_path, monkeypatch, original, truncated_allowed
):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", truncated_allowed)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100_000)
    choose = random.Random(0)
    files = [original[: choose.randrange(len(original))] for _ in range(20)]
    for _ in range(200):
        file = bytearray(original)
        file[choose.randrange(choose.choice([200, len(file)]))] = choose.choice(
            [255, choose.randrange(256)]
        )
        files.append(bytes(file))
    paths = write_all(tmp_path, [original, *files])
    compare(listing(dataset, paths, v1.RandomResizedCrop(12, scale=(0.02, 0.3))), drain)


def test_the_content_decides_and_any_name_will_do(tmp_path):
    folder = tmp_path / "Überraschung 猫"
    folder.mkdir()
    (folder / "really-a-png.JPEG").write_bytes(encoded("PNG"))
    (folder / "LOUD.JPG").write_bytes(encoded("JPEG"))
    (folder / "naïve фото.webp").write_bytes(encoded("WEBP"))
    (folder / "not-utf8-\udcff.jpg").write_bytes(encoded("JPEG"))
    loader, batches = compare(ImageFolder(tmp_path, v1.ToTensor()), drain, batch_size=4)
    assert len(batches[0][0]) == 4
    assert loader.stats().fallback_files == 0


def test_paths_of_every_type_that_open_takes(dataset):
    kinds = [
        Path,
        str.encode,
        np.str_,
        lambda path: path + "\0",
        lambda path: "",
        lambda _: "\ud800",
    ]
    dataset.samples = [(kind(dataset.samples[0][0]), 0) for kind in kinds]
    _, batches = compare(dataset, drain)
    assert batches[3:] == [ValueError, FileNotFoundError, UnicodeEncodeError]


def real_files(real_data):
    return sorted(path for path in (real_data / "formats").rglob("*.*") if path.is_file())


def test_real_files_of_every_format(dataset, real_data):
    paths = real_files(real_data)
    assert len(paths) > 180
    assert assert_as_pillow(dataset, paths) < 30


def test_crops_of_real_files_of_every_format(dataset, real_data):
    crop = v1.RandomResizedCrop(32, scale=(0.001, 1))
    compare(listing(dataset, real_files(real_data) * 2, crop), drain, num_workers=2, batch_size=3)
