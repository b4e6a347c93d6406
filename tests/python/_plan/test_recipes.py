"""Whole recipes as people write them: wrappers, several views, MixUp."""

import random
from pathlib import Path

import pytest
import torch
from PIL import Image, ImageFilter
from torch import nn
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.models import ResNet18_Weights
from torchvision.transforms import InterpolationMode, v2

from parity import compare, compare_whole, drain, epochs, picture, training_chain
from ringloader import DataLoader
from ringloader._python.deferred import mixing

WORKERS = pytest.mark.parametrize("workers", [0, 2])
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
BATCHES = {"batch_size": 8, "shuffle": True}


class Preset:
    """In the shape of torchvision's reference for classification."""

    def __init__(self, api=v1, on_tensors=False, size=16):
        smooth = {"interpolation": InterpolationMode.BILINEAR}
        steps = [api.RandomResizedCrop(size, antialias=True, **smooth), api.RandomHorizontalFlip()]
        steps.append(api.TrivialAugmentWide(**smooth))
        steps.insert(0 if on_tensors else 3, api.PILToTensor())
        steps += [api.ConvertImageDtype(torch.float), api.Normalize(MEAN, STD), api.RandomErasing()]
        self.transforms = api.Compose(steps + [v2.ToPureTensor()] * (api is v2))

    def __call__(self, img):
        return self.transforms(img)


def contrastive(size=16, blur=None):
    jitter = v1.RandomApply([v1.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8)
    steps = [v1.RandomResizedCrop(size), v1.RandomHorizontalFlip(), jitter, v1.RandomGrayscale(0.2)]
    return v1.Compose([*steps, *([blur] if blur else []), v1.ToTensor()])


class Views:
    def __init__(self):
        self.large, self.small, self.count = contrastive(), contrastive(8), 3
        self.all = [self.large] * 2 + [self.small] * 2
        self.base = v1.Compose([v1.RandomRotation(20), v1.RandomCrop(20)])
        self.grey = v1.Compose([v1.Grayscale(), v1.PILToTensor()])


class Pair(Views):
    def __call__(self, x):
        return [self.large(x), self.large(x)]


class OutOfOrder(Views):
    def __call__(self, x):
        first, second = self.large(x), self.small(x)
        return {"key": second, "query": first, "again": first}


class Counted(Views):
    def __call__(self, x):
        return [self.small(x) for _ in range(self.count)]


class Listed(Views):
    def __call__(self, x):
        return tuple([transform(x) for transform in self.all])


class Mapped(Views):
    def __call__(self, x):
        return list(map(lambda transform: transform(x), self.all))  # noqa: C417


class Appended(Views):
    def __call__(self, image):
        crops = []
        crops.append(self.large(image))
        for _ in range(self.count):
            crops.append(self.small(image))
        crops += [self.large(image)]
        return crops


class Branching(Views):
    def __call__(self, x):
        shared = self.base(x)
        own = self.small(x)
        return self.large(shared), own, self.grey(shared)


class AsModule(nn.Module):
    def __init__(self):
        super().__init__()
        self.views = nn.ModuleList([v2.RandomResizedCrop(9), v2.RandomCrop(7)])
        self.finish = v2.ToImage()

    def forward(self, x):
        return [self.finish(view(x)) for view in self.views]


def to_rgb(image):
    return image.convert("RGB")


WRAPPERS = {
    "v1 preset": Preset(),
    "v2 preset": Preset(v2),
    "v2 preset on tensors": Preset(v2, on_tensors=True),
    "weights": ResNet18_Weights.DEFAULT.transforms(crop_size=16, resize_size=20),
    "convert in the middle": v1.Compose(
        [v1.Resize((9, 9)), to_rgb, v2.Lambda(to_rgb), v1.ToTensor()]
    ),
    **{
        c.__name__: c()
        for c in (Pair, OutOfOrder, Counted, Listed, Mapped, Appended, Branching, AsModule)
    },
}


class InMemory(data.Dataset):
    def __init__(self, transform):
        self.pixels = torch.randint(256, (20, 28, 30, 3), dtype=torch.uint8).numpy()
        self.transform = transform

    def __len__(self):
        return len(self.pixels)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.pixels[index])), index


@WORKERS
@pytest.mark.parametrize("name", WRAPPERS)
@pytest.mark.parametrize("from_files", [True, False])
def test_a_wrapper_is_native(photos, name, workers, from_files):
    dataset = ImageFolder(photos, WRAPPERS[name]) if from_files else InMemory(WRAPPERS[name])
    compare_whole(dataset, num_workers=workers, **BATCHES)


@WORKERS
def test_two_views_with_a_blur_are_within_a_level(photos, workers):
    views = Pair()
    views.large = contrastive(blur=v1.GaussianBlur(7))
    compare_whole(ImageFolder(photos, views), num_workers=workers, **BATCHES)


def test_views_of_concatenated_datasets_and_a_change_between_epochs(photos):
    def program(loader):
        first = drain(loader)
        for part in loader.dataset.datasets:
            part.transform.count = 2
        return [first, drain(loader)]

    parts = [ImageFolder(photos, Counted()) for _ in range(2)]
    parts[1].transform.small = training_chain(8)
    _, (first, second) = compare_whole(data.ConcatDataset(parts), program, num_workers=2, **BATCHES)
    assert (len(first[0][0]), len(second[0][0])) == (3, 2)


@WORKERS
def test_a_bad_or_small_file_among_views_raises_after_stocks_draws(own_dataset, workers):
    own_dataset.transform = Branching()
    Path(own_dataset.samples[4][0]).write_bytes(b"")
    picture(9, 30).save(own_dataset.samples[20][0], "PNG")
    _, (events, _) = compare(own_dataset, num_workers=workers, **BATCHES)
    assert ValueError in events


def test_views_that_change_a_shared_tensor_in_place_are_left_to_stock(photos):
    def views(x, floats=training_chain(), shift=v1.Normalize(0.5, 2, inplace=True)):  # noqa: B008
        shared = floats(x)
        return shared, shift(shared)

    loader, _ = compare(ImageFolder(photos, views), path="not native", **BATCHES)
    assert "in place" in loader.explain().reasons[0]


def reseed(worker_id):
    random.seed(worker_id + 5)


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 2, "worker_init_fn": reseed}]
)
def test_pythons_generator_runs_on_as_under_stock(own_dataset, options):
    choice = v1.RandomChoice([v1.RandomPerspective(0.2, 1), v1.Pad(2), v1.RandomRotation(9)])
    own_dataset.transform = v1.Compose([choice, own_dataset.transform])
    Path(own_dataset.samples[4][0]).write_bytes(b"")
    compare(own_dataset, epochs(between=lambda *_: random.gauss(0, 1)), **options, **BATCHES)


def test_a_preset_that_gets_a_tensor_is_left_to_stock(photos):
    compare(
        ImageFolder(photos, nn.Sequential(v2.ToImage(), WRAPPERS["weights"])),
        drain,
        path="not native",
    )


def test_a_blur_is_exact_before_unknown_code(photos):
    blurred = v1.Compose([v1.Resize((200, 200)), v1.GaussianBlur(9), v1.PILToTensor()])
    compare(ImageFolder(photos, lambda x: blurred(x) & 0xF0), drain, path="hybrid")


@WORKERS
@pytest.mark.parametrize("chooser", [v1.RandomChoice, v2.RandomChoice])
def test_mixing_in_a_collate_fn_keeps_the_native_decode(photos, chooser, workers, monkeypatch):
    mixup_cutmix = chooser([v2.MixUp(alpha=0.2, num_classes=3), v2.CutMix(num_classes=3)])

    def collate_fn(batch):
        images, labels = mixup_cutmix(*data.default_collate(batch))
        return images, labels, bool(getattr(images, "is_ours", False))

    def program(loader):
        batches = [batch for epoch in epochs()(loader) for batch in epoch]
        assert {batch[2] for batch in batches} == {isinstance(loader, DataLoader)}
        return [batch[:2] for batch in batches]

    def marked(*arguments, mixed=mixing._mixed):
        (result := mixed(*arguments)).is_ours = True
        return result

    monkeypatch.setattr(mixing, "_mixed", marked)
    dataset = ImageFolder(photos, Preset(size=64))
    options = {"batch_size": 15, "collate_fn": collate_fn, "num_workers": workers}
    loader, _ = compare(dataset, program, path="hybrid", **options)
    assert loader.stats().decoded_files == 90
    assert loader.stats().seconds["decoding"] > 0


class OwnBlur:
    """As MoCo and DINO have it. It also shows the image's metadata."""

    def __call__(self, image):
        return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2))), sorted(image.info)


@WORKERS
@pytest.mark.parametrize("api", [v1, v2])
def test_transforms_before_an_unknown_one_run_natively_and_keep_metadata_as_stock(
    tmp_path, api, workers
):
    (tmp_path / "a").mkdir()
    picture(40, 44).save(tmp_path / "a" / "0.jpg", icc_profile=b"profile", comment="words")
    others = [
        api.ColorJitter(**{name: 0.4}) for name in ("brightness", "contrast", "saturation", "hue")
    ]
    steps = [
        api.RandomResizedCrop(20),
        api.RandomChoice([*others, api.RandomGrayscale(), api.RandAugment()]),
    ]
    dataset = ImageFolder(tmp_path, v1.Compose([*steps, api.RandomPerspective(), OwnBlur()]))
    options = {"sampler": [0] * 60, "batch_size": 9, "collate_fn": list, "num_workers": workers}
    loader, _ = compare(dataset, path="hybrid", **options)
    assert loader.stats().hybrid_images > 80
