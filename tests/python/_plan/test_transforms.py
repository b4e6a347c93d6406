"""Each transform, and random chains of them, against torchvision under the same seed."""

import math
import struct

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import InterpolationMode, v2

from parity import compare, drain, picture
from ringloader import _core
from ringloader._compat import library_probes

MODES = [InterpolationMode.NEAREST, InterpolationMode.BILINEAR, InterpolationMode.BICUBIC]
PAD_MODES = ["constant", "edge", "reflect", "symmetric"]
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
SIZES = [(1, 1), (1, 9), (7, 1), (2, 3), (16, 16), (17, 33), (61, 47), (3, 1500), (700, 5)]


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Each size as PNG, and as JPEG of each sampling."""
    folder = tmp_path_factory.mktemp("awkward") / "only"
    folder.mkdir()
    for number, size in enumerate(SIZES):
        image = picture(*size, number)
        image.save(folder / f"{number}.png")
        for form in (0, 1, 2):
            image.save(folder / f"{number}-{form}.jpg", subsampling=form, progressive=number % 2)
    return folder.parent


def check(root, transforms, path="native", api=v1, **options):
    loader, batches = compare(
        ImageFolder(root, api.Compose(transforms)), drain, path=path, **options
    )
    assert loader.stats().fallback_files == 0
    return loader, batches


GEOMETRY = [
    *[("Resize", {"size": (19, 12), "interpolation": mode}) for mode in MODES],
    ("Resize", {"size": 5}),
    ("Resize", {"size": [20], "max_size": 30}),
    ("Resize", {"size": (8, 8), "interpolation": Image.Resampling.BICUBIC}),
    ("Resize", {"size": (8, 8), "interpolation": InterpolationMode.NEAREST_EXACT}),
    ("CenterCrop", {"size": 10}),
    ("CenterCrop", {"size": (3, 40)}),
    ("RandomCrop", {"size": (16, 16)}),
    ("RandomCrop", {"size": (1, 5), "padding": (1, 2), "fill": (9, 8, 7)}),
    ("RandomCrop", {"size": 9, "padding": 4, "fill": 200.7}),
    *[
        ("RandomCrop", {"size": 20, "padding": pad, "pad_if_needed": True, "padding_mode": mode})
        for mode in PAD_MODES
        for pad in (None, (1, 2, 3, 14))
    ],
    *[("RandomResizedCrop", {"size": (11, 14), "interpolation": mode}) for mode in MODES],
    ("RandomResizedCrop", {"size": 9, "scale": (0.9, 1), "ratio": (1, 1)}),
    ("RandomResizedCrop", {"size": 9, "ratio": (2.0, 3.0)}),
    ("RandomHorizontalFlip", {}),
    ("RandomHorizontalFlip", {"p": 0}),
    ("RandomVerticalFlip", {"p": 0.7}),
]


@pytest.mark.parametrize("api", [v1, v2], ids=["v1", "v2"])
@pytest.mark.parametrize(("name", "arguments"), GEOMETRY, ids=str)
def test_geometry_equals_torchvision(awkward, api, name, arguments):
    steps = [getattr(api, name)(**arguments), api.PILToTensor()]
    has_empty_crop = arguments.get("ratio") == (2.0, 3.0)  # Of the image with one pixel.
    reflects = arguments.get("padding_mode") in ("reflect", "symmetric")
    leaves_small = reflects and np.__version__.startswith("1.")
    loader, _ = check(awkward, steps, api=api, is_partly_native=has_empty_crop or leaves_small)
    least = 1 if leaves_small else loader.stats().batches - has_empty_crop
    assert loader.stats().native_batches >= least


def test_resizing_the_longer_side_equals_torchvision(awkward):
    check(awkward, [v2.Resize(None, max_size=40), v2.ToImage()])


def conversions():
    per_type = {tv_tensors.Image: torch.float64, "others": None}
    return [
        [v1.ToTensor()],
        [v1.ToTensor(), v1.Normalize(0.5, 0.25, inplace=True)],
        [v1.ToTensor(), v1.Normalize(torch.tensor(MEAN), np.array(STD)), v1.Normalize([1], [3])],
        [v1.ToTensor(), v1.ConvertImageDtype(torch.uint8)],
        [v1.PILToTensor(), v1.ConvertImageDtype(torch.int16)],
        [v1.PILToTensor(), v1.ConvertImageDtype(torch.float16), v1.Normalize(MEAN, STD)],
        [v2.ToTensor(), v2.Normalize(MEAN, STD)],
        [v2.ToImage()],
        [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)],
        [v2.ToImage(), v2.ToDtype(torch.bfloat16, scale=True), v2.Normalize(MEAN, STD)],
        [v2.ToImage(), v2.ToDtype(per_type, scale=True), v2.ToPureTensor()],
        [v2.PILToTensor(), v2.ToDtype(torch.int64)],
        [v2.PILToTensor(), v2.ConvertImageDtype(), v1.Normalize(MEAN, STD)],
        [v1.ToTensor(), v1.Normalize(MEAN, STD), v1.RandomCrop(9), v1.RandomHorizontalFlip()],
        [v2.ToImage(), v2.RandomCrop(20, padding=3), v2.CenterCrop(23), v2.RandomVerticalFlip()],
        [v1.ToTensor(), torch.nn.Sequential(v1.CenterCrop(30), v1.Normalize(MEAN, STD))],
    ]


@pytest.mark.parametrize("number", range(len(conversions())))
@pytest.mark.parametrize("workers", [0, 1])
def test_conversions_equal_torchvision(photos, number, workers):
    steps = [v1.Resize((21, 19)), *conversions()[number]]
    check(photos, steps, batch_size=7, num_workers=workers)


UNSUPPORTED = {
    "padding": [v1.RandomCrop(8, padding=-1), v1.ToTensor()],
    "fill": [v1.RandomCrop(8, padding=1, fill=(1, 2)), v1.ToTensor()],
    "max_size": [v1.Resize(8, max_size=8), v1.ToTensor()],
    "gets a tensor": [v1.ToTensor(), v1.Resize((8, 8))],
    "other than black": [v1.ToTensor(), v1.Normalize(MEAN, STD), v1.CenterCrop(70)],
    "RandomCrop pads": [v1.ToTensor(), v1.RandomCrop(8, 8, fill=0.5)],
    "with something other": [v1.ToTensor(), v1.RandomCrop(8, 8, fill=(0, 0, 0))],
    "pads a tensor": [v1.ToTensor(), v1.RandomCrop(8, 2, padding_mode="reflect")],
    "into integers": [v1.ToTensor(), v1.Normalize(MEAN, STD), v2.ToDtype(torch.uint8)],
    "mean": [v1.CenterCrop(2), v1.ToTensor(), v1.Normalize(torch.rand(3, 2, 2), 1)],
    "Normalize fails": [v1.PILToTensor(), v1.Normalize(MEAN, STD)],
    "Pillow image": [v1.CenterCrop(2)],
    "AugMix": [v1.AugMix(), v1.ToTensor()],
    "interpolation": [v2.ToImage(), v2.Resize((8, 8), InterpolationMode.NEAREST_EXACT)],
    "antialias": [v2.ToImage(), v2.Resize((8, 8), antialias=False)],
    "expand": [v2.ToImage(), v2.RandomRotation(9, expand=True)],
    "ColorJitter gets a tensor": [v1.PILToTensor(), v1.ColorJitter(0.4)],
    "and uint8 tensors": [v1.ToTensor(), v2.GaussianBlur(3)],
    'value="random"': [v1.ToTensor(), v1.RandomErasing(1, value="random")],
    "inplace": [v2.ToImage(), v2.RandomErasing(1, inplace=True)],
    "follows RandomErasing": [v1.ToTensor(), v1.RandomErasing(1), v1.RandomHorizontalFlip()],
    "a part of RandomOrder": [
        v1.ToTensor(),
        v2.RandomOrder([v2.RandomErasing(), v2.RandomHorizontalFlip()]),
    ],
    "inside a RandomApply": [v1.RandomApply([v1.Grayscale()]), v1.ToTensor()],
    "magnitude": [v1.RandAugment(magnitude=31), v1.ToTensor()],
}


@pytest.mark.parametrize("reason", UNSUPPORTED)
def test_what_is_not_supported_says_so_and_is_not_approximated(photos, reason):
    loader, _ = check(photos, UNSUPPORTED[reason], path="not native", sampler=range(4))
    assert reason in loader.explain().reasons[0]


sides = st.integers(1, 40)
sizes = st.tuples(sides, sides)
modes = st.sampled_from(MODES)


def moves(api):
    return st.one_of(
        st.builds(api.Resize, sizes | st.integers(1, 6), modes),
        st.builds(api.CenterCrop, sizes),
        st.builds(
            api.RandomCrop,
            sizes,
            st.none() | st.integers(0, 5) | st.tuples(*[st.integers(0, 30)] * 4),
            st.booleans(),
            st.integers(0, 255),
            st.sampled_from(PAD_MODES),
        ),
        st.builds(
            api.RandomResizedCrop,
            sizes,
            st.sampled_from([(0.08, 1.0), (0.01, 0.1), (0.8, 1.2)]),
            st.sampled_from([(0.75, 4 / 3), (0.1, 9.0)]),
            modes,
        ),
        st.builds(api.RandomHorizontalFlip),
        st.builds(api.RandomVerticalFlip),
    )


@settings(max_examples=40)
@given(steps=st.lists(moves(v1) | moves(v2), min_size=1, max_size=4), seed=st.integers(0, 99))
def test_random_chains_equal_torchvision(awkward, vector_target, steps, seed):
    check(awkward, [*steps, v1.ToTensor()], seed=seed, sampler=range(seed % 3, 36, 3))


@settings(max_examples=60)
@given(
    size=st.tuples(st.integers(1, 120), st.integers(1, 120)),
    sampling=st.sampled_from([0, 1, 2]),
    quality=st.integers(5, 100),
    mode=st.sampled_from(["RGB", "RGB", "L"]),
    progressive=st.booleans(),
)
def test_cropped_decoding_equals_pillow(
    tmp_path, vector_target, size, sampling, quality, mode, progressive
):
    (tmp_path / "only").mkdir(exist_ok=True)
    options = {"subsampling": sampling, "quality": quality, "progressive": progressive}
    picture(*size).convert(mode).save(tmp_path / "only" / "a.jpg", **options)
    crop = v1.RandomResizedCrop(24, scale=(0.001, 1.0), ratio=(0.1, 10))
    check(tmp_path, [crop, v1.PILToTensor()], sampler=[0] * 8, batch_size=8)


def test_a_uniform_draw_that_rounds_up_to_its_bound(photos):
    def program(loader):
        iterator = iter(loader)
        torch.set_rng_state(library_probes.generator_about_to_round_up().get_state())
        return next(iterator)

    assert torch.rand(1, generator=library_probes.generator_about_to_round_up()) == 1 - 2**-24
    crop = v1.RandomResizedCrop(8, scale=(0.5, 1.0), ratio=(1, 1))
    compare(ImageFolder(photos, v1.Compose([crop, v1.ToTensor()])), program)


def test_torch_decides_a_size_that_hangs_on_the_last_bit_of_exp(tmp_path, monkeypatch):
    """The area makes the width 20.5 to within rounding, at each of many ratios."""
    (tmp_path / "only").mkdir()
    picture(64, 64).save(tmp_path / "only" / "a.png")
    answers = []
    answer = _core.Pipeline.answer_query
    monkeypatch.setattr(
        _core.Pipeline, "answer_query", lambda *given: (answers.append(1), answer(*given))
    )
    for step in range(1, 40):
        ratio = 1 + step / 50
        aspect = math.exp(struct.unpack("f", struct.pack("f", math.log(ratio)))[0])
        scale = 20.5**2 / aspect / 64**2
        crop = v1.RandomResizedCrop(8, scale=(scale, scale), ratio=(ratio, ratio))
        check(tmp_path, [crop, v1.ToTensor()], sampler=[0, 0, 0], batch_size=2)
    assert len(answers) > 20
