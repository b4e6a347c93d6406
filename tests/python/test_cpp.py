"""The C++ loader gives Python's batches, and an installed package builds the example."""

import functools
import io
import os
import random
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

import ringloader
from cpp_loader import CHAINS, from_python, run_cpp
from image_files import encoded, png_with
from parity import assert_same, picture, training_chain
from places import CHECKOUT
from proxy import s3_error


@pytest.fixture
def from_cpp(build, tmp_path):
    return functools.partial(run_cpp, build, tmp_path)


SETTINGS = [
    {"batch_size": 8},
    {"batch_size": 7, "shuffle": True, "seed": 2**40 + 3, "streams": 3},
    {"batch_size": 7, "shuffle": True, "seed": 5, "drop_last": True, "epochs": 3},
    {"batch_size": 5, "shuffle": True, "seed": 9, "rank": 3, "world_size": 4, "streams": 2},
    {"batch_size": 2, "rank": 49, "world_size": 50},
]


@pytest.mark.parametrize(
    ("chain", "options"),
    [*(("training", options) for options in SETTINGS), *((c, SETTINGS[1]) for c in [*CHAINS][1:])],
)
def test_an_image_folder_gives_pythons_batches(from_cpp, photos, chain, options):
    dataset, ours = (
        ImageFolder(photos, v1.Compose(CHAINS[chain])),
        from_cpp(photos, chain, **options),
    )
    assert_same(ours, from_python(data.DataLoader, dataset, **options))
    if chain == "training":
        assert_same(ours, from_python(ringloader.DataLoader, dataset, **options))


def test_real_photographs_give_pythons_batches(from_cpp, real_data):
    root, options = real_data / "imagenet-250", SETTINGS[1]
    expected = from_python(data.DataLoader, ImageFolder(root, training_chain()), **options)
    assert_same(from_cpp(root, "training", **options), expected)


class Pictures(data.Dataset):
    pixels = (np.arange(45 * 28 * 32 * 3) ** 2 % 251).astype(np.uint8).reshape(45, 28, 32, 3)

    def __len__(self):
        return len(self.pixels)

    def __getitem__(self, index):
        return training_chain()(Image.fromarray(self.pixels[index])), index


@pytest.mark.parametrize("options", SETTINGS[1::2])
def test_tensors_give_pythons_batches(from_cpp, options):
    numbers = torch.arange(45)
    values = torch.arange(45 * 6.0).view(3, 2, 45).permute(2, 0, 1)
    for source, dataset in [
        ("table", data.TensorDataset(values, numbers, numbers > 9)),
        ("pictures", Pictures()),
    ]:
        expected = from_python(data.DataLoader, dataset, **options)
        assert_same(from_cpp(source, "training", **options), expected)


@pytest.mark.parametrize("options", SETTINGS[1::2])
def test_set_epoch_resumes(from_cpp, photos, options):
    whole = from_cpp(photos, "training", **options, epochs=4)
    resumed = from_cpp(photos, "training", **options, first_epoch=2, threads=5)
    assert_same(resumed, whole[len(whole) // 2 :])


@pytest.mark.filterwarnings("ignore:ringloader skipped")
@pytest.mark.parametrize("skip", [False, True])
def test_bad_files_and_odd_folders_are_handled_as_in_python(from_cpp, own_dataset, skip):
    root, paths = Path(own_dataset.root), [Path(path) for path, _ in own_dataset.samples]
    for name in ("class0/a/b/x.JPG", "class0/a-b/x.jpeg", "class0/a/é.png", "B/.bmp", "B/x.txt"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        picture(30, 20, len(name)).save(root / name, "BMP")
    (root / "linked").symlink_to(root / "class1")
    paths[0].write_bytes(paths[0].read_bytes()[:-200])
    paths[9].write_bytes(b"")
    on_error = "skip" if skip else "raise"
    dataset = ImageFolder(root, training_chain())
    expected = from_python(ringloader.DataLoader, dataset, on_error=on_error, **SETTINGS[1])
    ours = from_cpp(root, "training", skip=skip, **SETTINGS[1])
    assert_same(*([None if isinstance(b, str | type) else b for b in s] for s in (ours, expected)))
    assert any(isinstance(batch, str) for batch in ours) != skip


def decoded(from_cpp, folder, files):
    """For each file its error, or None. Pixels have to be Pillow's, where that has any."""
    (folder / "files" / "all").mkdir(parents=True)
    paths = [folder / "files" / "all" / f"{number:04}.jpg" for number in range(len(files))]
    for path, file in zip(paths, files, strict=True):
        path.write_bytes(file)
    errors = []
    for path, batch in zip(paths, from_cpp(folder / "files", "none", epochs=1), strict=True):
        errors.append(batch if isinstance(batch, str) else None)
        if isinstance(batch, str):
            assert batch.startswith(f"{path} (sample "), batch
            continue
        try:
            with Image.open(path) as image:
                expected = np.array(image.convert("RGB"))
        except Exception:
            errors[-1] = "only Pillow fails"
        else:
            assert np.array_equal(batch[0][0].permute(1, 2, 0), expected), path
    return errors


def bmp(bits, masks=(), height=5, header=40):
    width, noise = 7, random.Random(bits)
    rows = noise.randbytes((width * bits + 31) // 32 * 4 * abs(height))
    if header == 12:
        info = struct.pack("<IHHHH", 12, width, height, 1, bits)
    else:
        info = struct.pack("<IiiHHI20x", header, width, height, 1, bits, 3 if masks else 0)
        info = (info + struct.pack(f"<{len(masks)}I", *masks)).ljust(header, b"\0")
    info += noise.randbytes((3 if header == 12 else 4) << bits) if bits <= 8 else b""
    return struct.pack("<2sI4xI", b"BM", 0, 14 + len(info)) + info + rows


def deep_grey(format):
    file = io.BytesIO()
    Image.fromarray(np.arange(0, 600, 5, dtype=np.uint16).reshape(10, 12)).save(file, format)
    return file.getvalue()


def short_palette():
    file = encoded("PNG", "P")
    begin, end = file.index(b"PLTE") - 4, file.index(b"IDAT") - 4
    return png_with(file[:begin] + file[end:], b"PLTE", bytes(range(90)))


def common_forms():
    frames = {"save_all": True, "append_images": [picture(37, 53, 1)]}
    jpeg = encoded("JPEG")
    return [
        *(encoded("JPEG", m, progressive=p) for m in ("CMYK", "L", "RGB") for p in (0, 1)),
        jpeg[:20] + b"junk" + jpeg[20:],
        *(encoded("PNG", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        short_palette(),
        png_with(encoded("PNG"), b"tEXt", b"no end of the keyword"),
        *(encoded("WEBP", mode, lossless=flag) for mode in ("RGB", "RGBA") for flag in (0, 1)),
        *(encoded(format, **frames) for format in ("PNG", "WEBP", "MPO")),
        *(encoded("BMP", mode) for mode in ("1", "L", "P", "RGB", "RGBA")),
        *(bmp(bits, height=height) for bits in (1, 4, 8, 16, 24, 32) for height in (5, -5)),
        bmp(8, header=12),
        bmp(16, (0xF800, 0x7E0, 0x1F)),
        bmp(32, (0xFF, 0xFF00, 0xFF0000, 0xFF000000), header=124),
        *(encoded("PPM", mode) for mode in ("1", "L", "RGB")),
        *(deep_grey(format) for format in ("PNG", "PPM")),
        b"P1 3 2 101\n# a comment\n0 1 1",
        b"P2\n# a comment\n3 1\n10\n0 5 10",
        b"P3 1 2 1000 1 2 3 500 998 1000\n",
        b"P5 3 1#a comment\n 6\n\x01\x03\x06",
        b"P6 1 1 65535\n\x01\x02\x80\x80\xff\xfe",
    ]


def test_common_forms_decode_without_pillow(from_cpp, tmp_path):
    files = common_forms()
    assert decoded(from_cpp, tmp_path, files) == [None] * len(files)


def test_other_files_give_an_error_with_the_path_and_the_cause(from_cpp, tmp_path):
    huge = struct.pack("<2s12xIiiHH24x", b"BM", 40, 1 << 20, 1 << 20, 1, 24)
    causes = {
        encoded("TIFF"): "it is no JPEG, PNG, WebP, BMP, PPM, PGM or PBM file",
        b"": "the file is empty",
        huge: "more than the limit",
        bmp(8)[:30] + b"\x01" + bmp(8)[31:]: "the BMP is compressed",
        encoded("WEBP")[:200]: "damaged or incomplete",
        **{encoded(f)[:900]: "ends after 900 bytes" for f in ("JPEG", "PNG", "BMP", "PPM")},
    }
    for error, cause in zip(decoded(from_cpp, tmp_path, [*causes]), causes.values(), strict=True):
        assert cause in error


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_gives_pillows_pixels_or_an_error(from_cpp, tmp_path):
    choose, files = random.Random(0), []
    for file in common_forms() * 6:
        at = choose.randrange(len(file))
        changed = file[:at] + choose.randbytes(1) + file[at + 1 :]
        files.append(file[:at] if choose.random() < 0.3 else changed)
    errors = decoded(from_cpp, tmp_path, files)
    assert 50 < errors.count(None) < len(files) - 50


@pytest.mark.filterwarnings("ignore")
def test_real_files_of_many_forms_decode_without_pillow(from_cpp, real_data, tmp_path):
    paths = [p for p in sorted((real_data / "formats").rglob("*.*")) if "LICENSE" not in p.name]
    errors = decoded(from_cpp, tmp_path, [path.read_bytes() for path in paths])
    refused = {path.name for path, error in zip(paths, errors, strict=True) if error}
    assert refused - {"testimgari.jpg"} == {"hpredict.tiff", "testorig12.jpg"}


def losses_of(*command):
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return [float(loss) for loss in re.findall(r"loss (\S+)", output)]


@pytest.fixture
def two_classes(tmp_path):
    for number in range(64):
        (folder := tmp_path / "classes" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        image = picture(40, 40, number)
        (image.convert("L") if number % 2 else image).save(folder / f"{number}.jpg")
    return tmp_path / "classes"


def test_the_example_builds_against_the_installed_package_and_learns(build, two_classes, tmp_path):
    tools = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    script = CHECKOUT / "scripts" / "build-example.sh"
    subprocess.run([script, build, tmp_path], check=True, env={**os.environ, **tools})
    first, *_, last = losses_of(tmp_path / "build" / "train", two_classes, "60")
    assert last < first / 2

    headers = (tmp_path / "prefix" / "include").rglob("*.h")
    included = {name for h in headers for name in re.findall(r"#include .(\w+)/", h.read_text())}
    assert included == {"ringloader", "torch", "ATen", "c10", "sys"}
    ldd = ["ldd", tmp_path / "build" / "train"]
    assert "libpython" not in subprocess.run(ldd, check=True, capture_output=True, text=True).stdout


def test_the_python_example_learns(two_classes):
    first, *_, last = losses_of(sys.executable, CHECKOUT / "examples/train.py", two_classes, "60")
    assert last < first / 2


@pytest.mark.parametrize("faults", [0, 0.2])
def test_s3_gives_the_batches_of_the_same_files_on_disk(from_cpp, s3, photos, faults):
    s3.fail_at_random(faults)
    options = {"batch_size": 4, "shuffle": True, "streams": 3}
    batches = from_cpp("s3://data/photos", "training", **options)
    assert_same(batches, from_cpp(photos, "training", **options))
    assert len(s3.requests) == 4 + 2 * 45 + s3.faults
    assert (s3.faults > 0) == (faults > 0)


def test_a_remote_file_that_is_missing_is_named(from_cpp, s3):
    s3.rule = lambda request: s3_error(404, "NoSuchKey") if "04.jpg" in request.target else None
    errors = [b for b in from_cpp("s3://data/photos", "training", epochs=1) if isinstance(b, str)]
    assert len(errors) == 1
    assert errors[0].startswith("s3://data/photos/class1/04.jpg (sample 16): HTTP 404 Not Found")
