"""v2's kernels on tensors of bytes, against torchvision's own."""

import random

import pytest
import torch
from torch.utils import data
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from parity import assert_same, compare, picture
from ringloader._python.deferred.hooks import DeferredHooks
from ringloader._runtime.reports import IMAGES

F = v2.functional
MODES = [InterpolationMode[name] for name in ("BILINEAR", "BICUBIC", "BICUBIC", "NEAREST")]


def size_of(rng):
    return rng.choice([[rng.randint(1, 150)], [rng.randint(1, 150), rng.randint(1, 150)], [70, 80]])


CALLS = {
    "resize": lambda rng, image: F.resize(
        image, size_of(rng), rng.choice(MODES), rng.choice([None, None, 99]), rng.random() < 0.9
    ),
    "resized crop": lambda rng, image: F.resized_crop(
        image, rng.randint(-2, 9), rng.choice([0, 7]), 50, rng.choice([60, 80]), size_of(rng)
    ),
    "Resize": lambda rng, image: v2.Resize(size_of(rng))(image),
    "v1 floats": lambda rng, image: v1.ConvertImageDtype(torch.float32)(image),
    "ToTensor": lambda rng, image: v1.ToTensor()(image.permute(1, 2, 0).numpy()),
    "ToTensor of an image": lambda rng, image: v1.ToTensor()(F.to_pil_image(image)),
    "brightness": lambda rng, image: F.adjust_brightness(image, rng.uniform(-0.1, 2)),
    "saturation": lambda rng, image: F.adjust_saturation(image, rng.uniform(-0.1, 2)),
    "hue": lambda rng, image: F.adjust_hue(image, rng.uniform(-0.55, 0.55)),
    "floats": lambda rng, image: F.to_dtype(image, torch.float32, rng.random() < 0.9),
}


def image_of(rng):
    image = F.pil_to_tensor(
        picture(*rng.choice([(70, 80), (131, 97), (260, 300)]), rng.randrange(9))
    )
    image = image.contiguous() if rng.random() < 0.5 else image
    parts = [image] * 6 + [image[:, 3:], image[..., 5:], image[:, 2:, :-3], image.mT, image[:1]]
    return rng.choice([tv_tensors.Image, torch.as_tensor])(rng.choice(parts))


def results_of(call, count):
    for rng in map(random.Random, range(count)):
        try:
            yield (result := call(rng, image_of(rng))), result.stride()
        except ValueError as error:
            yield str(error)


@pytest.mark.parametrize("name", CALLS)
def test_values_strides_and_errors_equal_torchvisions(name):
    expected = [*results_of(CALLS[name], 150)]
    (hooks := DeferredHooks()).prepare()
    with hooks.in_use():
        assert_same([*results_of(CALLS[name], 150)], expected)
    assert hooks.collect()[1][IMAGES] > 25


def test_another_default_dtype_is_left_to_torchvision():
    (hooks := DeferredHooks()).prepare()
    image = F.pil_to_tensor(picture(128, 128))
    torch.set_default_dtype(torch.float64)
    try:
        with hooks.in_use():
            ours = F.adjust_brightness(image, 1.4)
        assert_same(ours, F.adjust_brightness(image, 1.4))
    finally:
        torch.set_default_dtype(torch.float32)


class Detection(data.Dataset):
    def __init__(self):
        self.images = [picture(120, 150, seed) for seed in range(8)]
        steps = [v2.ToImage(), v2.RandomPhotometricDistort(p=0.8), v2.RandomZoomOut()]
        steps += [v2.RandomIoUCrop(), v2.RandomHorizontalFlip(), v2.Resize((90, 100))]
        self.transform = v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True)])

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        size = (image := self.images[index]).size[::-1]
        boxes = tv_tensors.BoundingBoxes([[9, 9, 90, 99]], format="XYXY", canvas_size=size)
        return self.transform(image, boxes, tv_tensors.Mask(F.pil_to_tensor(image)[:1] // 64))


@pytest.mark.parametrize("workers", [0, 2])
def test_an_image_with_boxes_and_masks(workers):
    compare(Detection(), path="hybrid", batch_size=4, num_workers=workers)
