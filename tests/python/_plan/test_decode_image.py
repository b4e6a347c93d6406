"""`torchvision.io.decode_image` as a folder's loader."""

import functools
from pathlib import Path

import pytest
import torch
from torchvision.datasets import ImageFolder
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

from image_files import encoded
from parity import compare, compare_whole, drain, epochs, picture

pytestmark = pytest.mark.filterwarnings("ignore:The image decoding and encoding capabilities")
WORKERS = pytest.mark.parametrize("workers", [0, 2])
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
BATCHES = {"batch_size": 8, "shuffle": True}


def on_tensors(*first):
    steps = [v2.RandomResizedCrop(16), v2.RandomHorizontalFlip(), v2.RandAugment()]
    return v2.Compose([*first, *steps, v2.ToDtype(torch.float32, scale=True)])


LOADERS = {
    "unchanged": (decode_image, on_tensors()),
    "unchanged, then RGB": (decode_image, on_tensors(v2.RGB())),
    "unchanged, broadcast": (decode_image, v2.Compose([on_tensors(), v2.Normalize(MEAN, STD)])),
    "unchanged, then grey": (decode_image, on_tensors(v2.RandomRotation(9), v2.Grayscale())),
    "RGB": (functools.partial(decode_image, mode="RGB"), on_tensors(v2.ToImage())),
    "grey": (lambda path: decode_image(path, ImageReadMode.GRAY), on_tensors()),
}


@WORKERS
@pytest.mark.parametrize("name", LOADERS)
def test_decode_image_is_native(own_dataset, name, workers):
    paths = [path for path, _ in own_dataset.samples]
    forms = [
        ("L", "JPEG"),
        ("L", "PNG"),
        ("RGBA", "PNG"),
        ("P", "PNG"),
        ("I;16", "PNG"),
        ("CMYK", "JPEG"),
        ("P", "GIF"),
    ]
    for path, (mode, format) in zip(paths[5:], forms, strict=False):
        Path(path).write_bytes(encoded(format, mode, (30, 33)))
    Path(paths[20]).write_bytes(Path(paths[20]).read_bytes()[:-90])
    loader, transform = LOADERS[name]
    dataset = ImageFolder(own_dataset.root, transform, loader=loader)
    loader, _ = compare(dataset, batch_size=1 + workers, num_workers=workers, is_partly_native=True)
    assert loader.stats().native_batches >= 2 * (len(loader) - len(forms) - 1)
    assert name == "grey" or loader.stats().fallback_files < 30


@pytest.mark.parametrize(
    "name", ["unchanged, then RGB", "unchanged, broadcast", "unchanged, then grey"]
)
@pytest.mark.parametrize("first", [0, 1])
def test_grey_files_among_others_stay_native_where_they_end_alike(own_dataset, name, first):
    for number, (path, _) in enumerate(own_dataset.samples[first::3]):
        image = picture(30, 33, number).convert("L")
        image.save(
            path,
            ["JPEG", "PNG", "MPO"][number % 3],
            save_all=number % 3 == 2,
            append_images=[image] * (number % 3 == 2),
        )
    dataset = ImageFolder(own_dataset.root, LOADERS[name][1], loader=decode_image)
    compare_whole(dataset, num_workers=2, **BATCHES)


def test_workers_take_over_when_most_batches_are_irregular(own_dataset):
    for path, _ in own_dataset.samples[1:]:
        picture(9, 9).convert("RGBA").save(path, "PNG")
    dataset = ImageFolder(own_dataset.root, v2.RandomCrop(8), loader=decode_image)
    loader, _ = compare(dataset, num_workers=1, is_partly_native=True)
    assert loader.stats().native_batches == 1
    assert "sample by sample" in loader.explain().reasons[0]


def test_decode_image_on_real_files(real_data):
    dataset = ImageFolder(
        real_data / "imagenet-250", LOADERS["unchanged, broadcast"][1], loader=decode_image
    )
    compare_whole(dataset, epochs(1), batch_size=10, sampler=range(0, 250, 2))
    dataset.samples = [(str(p), 0) for p in sorted((real_data / "formats").rglob("*.*g"))]
    dataset.loader, dataset.transform = LOADERS["RGB"]
    loader, _ = compare(dataset, drain, is_partly_native=True)
    assert loader.stats().native_batches > 0.8 * loader.stats().batches
