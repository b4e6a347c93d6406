"""torchvision's datasets of images in memory."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.transforms import v2

from parity import compare, compare_whole, drain, epochs


def made_up(name, transform, count=30, size=None):
    """The real class, with what its `__init__` would load from the downloaded files."""
    cls = getattr(datasets, name)
    dataset = cls.__new__(cls)
    datasets.VisionDataset.__init__(dataset, "unused", transform=transform)
    rng = np.random.default_rng(0)
    size = size or ((28, 28) if "MNIST" in name else (32, 32))
    planes = rng.integers(0, 256, (count, 3, *size), dtype=np.uint8)
    labels = rng.integers(0, 10, count)
    if name == "SVHN":
        dataset.data, dataset.labels = np.asfortranarray(planes), labels
    elif "CIFAR" in name:
        dataset.data, dataset.targets = planes.transpose(0, 2, 3, 1), labels.tolist()
    else:
        dataset.data, dataset.targets = torch.tensor(planes[:, 0]), torch.tensor(labels)
    if name == "QMNIST":
        dataset.targets, dataset.compat = dataset.targets[:, None] + torch.arange(8), True
    return dataset


def chain(api, channels):
    finish = [v1.ToTensor()] if api is v1 else [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    normalize = api.Normalize([0.49, 0.48, 0.45][:channels], [0.2, 0.25, 0.3][:channels])
    return api.Compose([api.RandomCrop(28, 4), api.RandomHorizontalFlip(), *finish, normalize])


NAMES = ["MNIST", "FashionMNIST", "KMNIST", "EMNIST", "QMNIST", "CIFAR10", "CIFAR100", "SVHN"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("api", [v1, v2])
@pytest.mark.parametrize("workers", [0, 2, "2, large data"], indirect=True)
def test_a_dataset_equals_stock(name, api, workers):
    dataset = made_up(name, chain(api, 1 if "MNIST" in name else 3))
    program = epochs(between=lambda *_: torch.rand(3))
    compare_whole(dataset, program, batch_size=12, shuffle=True, num_workers=workers)


@pytest.mark.parametrize(
    ("workers", "persistent"),
    [(0, False), (2, False), (3, True), ("2, large data", True)],
    indirect=["workers"],
)
@pytest.mark.parametrize("repeats", [1, 12])
def test_streams_survive_errors_and_early_breaks(workers, persistent, repeats):
    first, second = (made_up(name, chain(v1, 3)) for name in ("CIFAR10", "SVHN"))
    batches = [[1, 40], [2, 60, 3], [4], [5, -61], [59, 7], [8, 9], [10, 61], [11], [31]]
    compare(
        data.ConcatDataset([first, second]),
        lambda loader: [drain(loader, limit=limit) for limit in (None, 2, 0, None)],
        batch_sampler=[batch * repeats for batch in batches],
        num_workers=workers,
        persistent_workers=persistent,
    )


@pytest.mark.parametrize("workers", [0, 2])
def test_a_crop_that_is_larger_than_the_images(workers):
    transform = v1.Compose([v1.RandomHorizontalFlip(), v1.RandomCrop(40), v1.ToTensor()])
    _, result = compare(made_up("CIFAR10", transform), batch_size=16, num_workers=workers)
    assert result[0] == [ValueError, ValueError]


class Arrays(data.Dataset):
    def __init__(self, images, transform):
        self.images, self.transform = images, transform

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.transform(self.images[index])


PIXELS = np.random.default_rng(0).integers(0, 256, (9, 10, 12, 3), dtype=np.uint8)
PLANES = torch.from_numpy(PIXELS).permute(0, 3, 1, 2)
TO_FLOAT = v2.ToDtype(torch.float32, scale=True)

NATIVE = {
    "ToTensor": (PIXELS, [v1.ToTensor(), v1.RandomVerticalFlip()]),
    "grey ToTensor": (PIXELS[..., 0], [v1.ToTensor(), v1.Normalize(0.5, 0.5)]),
    "one channel": (PIXELS[..., :1], [v1.ToPILImage(), v1.Resize(7), v1.ToTensor()]),
    "ToImage": (PIXELS, [v2.ToImage(), v2.RandomCrop(8, 1), TO_FLOAT]),
    "tensor": (PLANES, [v2.RandomHorizontalFlip(), v2.CenterCrop(14), TO_FLOAT]),
    "tensor to Pillow": (PLANES, [v2.ToPILImage(), v2.RandomResizedCrop(6), v2.PILToTensor()]),
    "grey tensor to Pillow": (PLANES[:, 0], [v1.ToPILImage(), v1.RandomCrop(9), v1.ToTensor()]),
    "list of tensors": (list(PLANES), [v1.RandomCrop(5), v1.ConvertImageDtype(torch.half)]),
}
NOT_NATIVE = {
    "floats": (PIXELS / 255, [v1.ToTensor()]),
    "four channels": (PIXELS[..., [0, 1, 2, 0]], [v1.ToTensor()]),
    "negative strides": (PIXELS[..., ::-1], [v1.ToTensor()]),
    "a flipped array": (PIXELS, [v2.RandomHorizontalFlip(1), v2.ToImage()]),
    "another mode": (PIXELS, [v1.ToPILImage("HSV"), v1.ToTensor()]),
    "there and back": (PIXELS, [v1.ToTensor(), v1.ToPILImage(), v1.ToTensor()]),
    "a coloured fill on grey": (
        PIXELS[..., 0],
        [v1.ToPILImage(), v1.RandomCrop(9, 2, fill=(1, 2, 3)), v1.ToTensor()],
    ),
}


@pytest.mark.parametrize("name", [*NATIVE, *NOT_NATIVE])
@pytest.mark.sanitized
@pytest.mark.parametrize("workers", [0, 2, "2, large data"], indirect=True)
def test_transforms_of_arrays_and_tensors(name, workers):
    images, steps = {**NATIVE, **NOT_NATIVE}[name]
    check, path = (compare_whole, "native") if name in NATIVE else (compare, "not native")
    check(lambda: Arrays(images, v1.Compose(steps)), path=path, batch_size=4, num_workers=workers)


sides = st.integers(1, 40)
modes = st.sampled_from([v1.InterpolationMode[n] for n in ("NEAREST", "BILINEAR", "BICUBIC")])
# With NumPy 1, wide reflections are left to torchvision.
reflections = [] if np.__version__.startswith("1.") else ["reflect", "symmetric"]
pad_modes = st.sampled_from(["constant", "edge", *reflections])


@st.composite
def moves(draw, api):
    size = draw(st.tuples(sides, sides))
    return draw(
        st.sampled_from(
            [
                api.Resize(size, draw(modes)),
                api.CenterCrop(size),
                api.RandomResizedCrop(size, interpolation=draw(modes)),
                api.RandomCrop(size, 3, True, draw(st.integers(0, 255)), draw(pad_modes)),
                api.RandomVerticalFlip(),
            ]
        )
    )


@given(
    st.sampled_from(["MNIST", "CIFAR10"]),
    st.tuples(st.integers(1, 330), sides),
    st.sampled_from([v1, v2]).flatmap(lambda api: st.lists(moves(api), max_size=3)),
)
@settings(max_examples=150)
def test_random_chains_on_grey_and_colour(name, size, steps):
    dataset = made_up(name, v1.Compose([*steps, v1.PILToTensor()]), 3, size)
    compare_whole(dataset, epochs(1), batch_size=3)


@pytest.mark.parametrize("api", [v1, v2])
@pytest.mark.parametrize("normalizations", [0, 1, 2])
@pytest.mark.parametrize("name", ["MNIST", "SVHN"])
def test_floats_are_computed_only_where_that_gives_the_table(
    api, normalizations, name, vector_target
):
    *steps, normalize = chain(api, 1 if name == "MNIST" else 3).transforms
    dataset = made_up(name, v1.Compose(steps + [normalize] * normalizations))
    loader, _ = compare_whole(dataset, batch_size=16)
    (images,) = loader._ringloader.planner.plan.value.collation.images
    assert images.chains[0].native.computes == (normalizations < 2)
