"""Colours, warps, policies and containers against torchvision, on each kind of image."""

import functools
import itertools
import re

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import AutoAugmentPolicy, InterpolationMode, v2

from parity import compare, compare_whole, drain, epochs, is_native_here, picture
from places import CHECKOUT
from ringloader import DataLoader, _core
from ringloader._compat import torch_math
from ringloader._plan.vision.known import KNOWN

NEAREST, BILINEAR, BICUBIC = (InterpolationMode(n) for n in ("nearest", "bilinear", "bicubic"))
SIZES = [(1, 1), (1, 9), (7, 1), (2, 3), (3, 3), (16, 16), (17, 33), (61, 47), (5, 331), (300, 6)]
KINDS = [(api, medium) for api in (v1, v2) for medium in ("RGB", "L")] + [(v2, 3), (v2, 1)]
EACH_KIND = pytest.mark.parametrize(
    ("api", "medium"), KINDS, ids=["v1", "v1-grey", "v2", "v2-grey", "tensor", "tensor-grey"]
)


@functools.cache
def arrays(grey, sizes):
    images = [picture(*size, number) for number, size in enumerate(sizes)]
    images += [image.point(lambda level: level // 3 + 60) for image in images[-3:]]
    images.append(Image.new("RGB", sizes[-1][::-1], (9, 9, 200)))
    return [np.array(image.convert("L") if grey else image) for image in images]


class Pictures(data.Dataset):
    """`medium` is a mode of Pillow's, or the channels of a tensor."""

    def __init__(self, medium, steps, sizes=SIZES):
        self.items = arrays(medium in ("L", 1), tuple(sizes))
        self.is_pillow = isinstance(medium, str)
        if not self.is_pillow:
            self.items = [torch.from_numpy(np.atleast_3d(a)).permute(2, 0, 1) for a in self.items]
        self.transform = v1.Compose([*steps, v2.ToImage(), v2.ToPureTensor()])

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        item = self.items[index]
        return self.transform(Image.fromarray(item) if self.is_pillow else item)


def check(dataset, seed=0, **options):
    """An epoch in batches of one."""
    return compare(dataset, drain, seed=seed, is_partly_native=True, **options)


def check_whole(dataset, cls, **options):
    """`cls` is that of a transform in it."""
    if is_native_here(cls):
        compare_whole(dataset, **options)
    else:
        compare(dataset, path="not native", **options)


def brushes(name, **arguments):
    fills = {NEAREST: 0, BILINEAR: 200, BICUBIC: [7]}
    return [(name, {**arguments, "interpolation": m, "fill": f}) for m, f in fills.items()]


EXACT = [
    ("ColorJitter", {"brightness": 0.8, "contrast": 0.8, "saturation": 0.8, "hue": 0.5}),
    ("ColorJitter", {"brightness": (1, 3), "hue": (-0.1, 0)}),
    ("ColorJitter", {}),
    ("Grayscale", {}),
    ("Grayscale", {"num_output_channels": 3}),
    ("RandomGrayscale", {"p": 0.6}),
    ("RandomInvert", {}),
    ("RandomSolarize", {"threshold": 100.5, "p": 0.8}),
    *[("RandomPosterize", {"bits": bits, "p": 0.8}) for bits in (1, 3, 8)],
    ("RandomAutocontrast", {"p": 0.9}),
    ("RandomEqualize", {"p": 0.9}),
    *[("RandomAdjustSharpness", {"sharpness_factor": f, "p": 0.9}) for f in (0, 0.3, 2.5)],
    ("Pad", {"padding": (1, 2), "fill": 77}),
    *[
        ("Pad", {"padding": (1, 0, 3, 2), "padding_mode": m})
        for m in ("edge", "reflect", "symmetric")
    ],
    ("RandomCrop", {"size": 9, "padding": 2, "pad_if_needed": True, "padding_mode": "reflect"}),
    ("CenterCrop", {"size": (4, 20)}),
    *[("Resize", {"size": (19, 12), "interpolation": mode}) for mode in InterpolationMode],
    *[
        ("RandomResizedCrop", {"size": (8, 40), "interpolation": mode})
        for mode in InterpolationMode
    ],
    *brushes("RandomRotation", degrees=400),
    *[
        ("RandomRotation", {"degrees": (d, d), "expand": e})
        for d in (0, 90, 180, -90)
        for e in (0, 1)
    ],
    ("RandomRotation", {"degrees": 80, "expand": True, "interpolation": BILINEAR}),
    ("RandomRotation", {"degrees": (90, 90), "center": (2, 3.5)}),
    *brushes(
        "RandomAffine", degrees=70, translate=(0.3, 0.2), scale=(0.4, 2), shear=(-9, 30, 0, 20)
    ),
    *brushes("RandomAffine", degrees=0, translate=(0.5, 0.5), scale=(0.3, 3)),
    ("RandomAffine", {"degrees": 9, "shear": 40, "center": (0, 1)}),
    *brushes("RandomPerspective", p=0.9),
    ("RandomPerspective", {"distortion_scale": 0.1, "p": 1}),
    ("RandomPerspective", {"distortion_scale": 1, "p": 1}),
    *brushes("TrivialAugmentWide"),
    ("TrivialAugmentWide", {"num_magnitude_bins": 4, "interpolation": BILINEAR}),
    *brushes("RandAugment", num_ops=3, magnitude=30),
    ("RandAugment", {}),
    *[("AutoAugment", {"policy": policy}) for policy in AutoAugmentPolicy],
    ("AutoAugment", {"policy": AutoAugmentPolicy.CIFAR10, "interpolation": BILINEAR, "fill": 128}),
]


def only_for_pillow(name, arguments):
    kinds = (None, NEAREST, BILINEAR, *([BICUBIC] if "Resize" in name else []))
    return arguments.get("interpolation") not in kinds or arguments.get("expand")


@EACH_KIND
@pytest.mark.parametrize(("name", "arguments"), EXACT, ids=str)
def test_a_transform_equals_torchvision(api, medium, name, arguments):
    if api is v1 and not hasattr(api, name):
        pytest.skip("only v2 has it")
    dataset = Pictures(medium, [getattr(api, name)(**arguments)])
    if not dataset.is_pillow and only_for_pillow(name, arguments):
        assert "has no native form for" in DataLoader(dataset).explain().reasons[0]
        return
    sampler = [*range(len(dataset))] * (6 if "Augment" in name else 2)
    loader, events = check(dataset, sampler=sampler)
    # Only an image of a few pixels may be left to stock, as when it cannot be reflected.
    large = sum(torch.is_tensor(e) and min(e.shape[2:]) > 8 for e in events)
    grows_by_reflection = "pad_if_needed" in arguments and np.__version__.startswith("1.")
    assert loader.stats().native_batches >= (large // 2 if grows_by_reflection else large)


@EACH_KIND
@pytest.mark.parametrize("arguments", [(23,), ((3, 9), 5), (5, (0.01, 0.3)), (3,), (1,)], ids=str)
@pytest.mark.parametrize("workers", [0, 1])
def test_a_blur_equals_torchvision(api, medium, arguments, workers):
    """Small grey images take another way through torch, which may have no native form."""
    steps = [api.GaussianBlur(*arguments), api.RandomEqualize(1)]
    dataset = Pictures(medium, steps, [(160, 150), (2, 2), (12, 12), (61, 47)])
    path = DataLoader(dataset).explain().path
    assert path == "native" or medium in ("L", 1)
    check(dataset, path=path, num_workers=workers)


def test_each_vector_target_blurs(vector_target):
    """Without the second look at sums near a half, most of these images have a wrong level."""
    dataset = Pictures("RGB", [v1.GaussianBlur(23, (1, 3))], [(224, 224)] * 4)
    compare_whole(dataset, epochs(1))


def test_a_blur_that_torch_sums_in_another_order_is_left_to_torch(monkeypatch):
    def backwards(image, weights, **options):
        return conv2d(image.flip(2, 3), weights.flip(2, 3), **options).flip(2, 3)

    conv2d = torch.conv2d
    monkeypatch.setattr(torch, "conv2d", backwards)
    monkeypatch.setattr(torch_math, "_verdicts", {})
    assert "unknown order" in DataLoader(Pictures("RGB", [v1.GaussianBlur(7)])).explain().reasons[0]


def containers(api):
    crop, turn, invert = api.RandomCrop(30, 2), api.RandomRotation(30), api.RandomInvert(0.7)
    return [
        api.RandomApply([turn, api.Compose([invert, api.RandomApply([crop], 0.9)])], 0.7),
        api.RandomApply(torch.nn.ModuleList([invert]), 1),
        api.RandomChoice([crop, turn, api.Compose([invert, turn])]),
        api.RandomChoice([crop, turn, invert], [3, 0, 1.5]),
        api.RandomOrder([crop, turn, invert, api.ColorJitter(0.5), api.RandomChoice([turn])]),
    ]


@EACH_KIND
@pytest.mark.parametrize("number", range(len(containers(v1))))
@pytest.mark.parametrize("workers", [0, 2])
def test_a_container_equals_torchvision(api, medium, number, workers):
    dataset = Pictures(medium, [containers(api)[number], api.CenterCrop(30)], [(40, 44)] * 16)
    cls = api.RandomChoice if number >= 2 else api.RandomApply
    check_whole(dataset, cls, batch_size=3, num_workers=workers)


@pytest.mark.parametrize("api", [v1, v2])
@pytest.mark.parametrize("medium", ["RGB", "L"])
@pytest.mark.parametrize("number", range(6))
def test_erasing_equals_torchvision(api, medium, number):
    values = (0.3, 2.5, -1) if medium == "RGB" else (0.3,)
    floats, normalize = (
        [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)],
        v2.Normalize([0.4], [0.2]),
    )
    steps = [
        [*floats, normalize, api.RandomErasing(0.8)],
        [*floats, api.RandomErasing(1, value=values, inplace=True), normalize, api.RandomErasing()],
        [*floats, api.RandomErasing(1, (0.5, 1), (0.1, 9), 7), v2.ToDtype(torch.float16)],
        [v1.ToTensor(), api.RandomChoice([api.RandomErasing(1, value=v) for v in (1, 2)])],
        [v2.ToImage(), api.RandomErasing(1, value=99.9), v2.RandomRotation(40), *floats],
        [v2.RandomErasing(1, value=255), api.RandomResizedCrop(9)],
    ][number]
    check_whole(Pictures(medium, steps), type(steps[-1]))


@pytest.mark.parametrize(("api", "medium"), [KINDS[0], KINDS[4]], ids=["Pillow", "tensor"])
def test_every_colour_turns_and_fades_as_in_torchvision(api, medium, vector_target):
    """A 61st of all colours, and another one on each vector target."""
    start = _core.vector_targets().index(vector_target)
    colours = np.arange(start, 1 << 24, 61, dtype="<u4")[: 500 * 550].view(np.uint8)
    pixels = colours.reshape(500, 550, 4)[..., :3].copy()
    dataset = Pictures(medium, [api.ColorJitter(hue=0.5, saturation=0.9)])
    dataset.items = [pixels if dataset.is_pillow else torch.from_numpy(pixels).permute(2, 0, 1)] * 2
    compare_whole(dataset, epochs(1))


@pytest.mark.parametrize("size", [(7, 9), (64, 96), (131, 127)])
@pytest.mark.parametrize("workers", [0, 1])
def test_contrast_on_a_tensor_equals_torchvision(size, workers):
    dataset = Pictures(3, [v2.ColorJitter(contrast=0.9), v2.RandomEqualize(1)], [size] * 9)
    compare(dataset, num_workers=workers)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_contrast_on_a_tensor_in_any_layout(order):
    dataset = Pictures(3, [v2.ColorJitter(contrast=(0.7, 0.7))])
    stored = torch.randint(256, (500, 3, 5, 6), dtype=torch.uint8)
    back = np.argsort(order).tolist()
    dataset.items = [item.permute(order).contiguous().permute(back) for item in stored]
    compare(dataset, epochs(1), is_partly_native=True)


def factor_that_rounds_two_ways(pixels):
    """For the last pixel, with a fused multiply-add and without."""
    mean = v2.functional.rgb_to_grayscale(pixels).float().mean().numpy()
    factors = np.random.default_rng(0).uniform(0.2, 1.8, 1 << 22).astype(np.float32)
    own, rest = factors * np.float32(pixels[0, -1, -1]), 1 - factors
    fused = (own + rest.astype(np.float64) * mean).astype(np.float32)
    return float(factors[np.floor(fused) != np.floor(own + rest * mean)][0])


@pytest.mark.parametrize("from_files", [False, True])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_contrast_whose_rounding_shows_is_left_to_torch(from_files, workers, tmp_path):
    image = picture(5, 7)
    image.putpixel((6, 4), (150, 150, 150))
    pixels = v2.functional.pil_to_tensor(image)
    factor = factor_that_rounds_two_ways(pixels)
    steps = [v2.ColorJitter(contrast=(factor, factor)), v2.RandomCrop(4)]
    dataset = Pictures(3, steps)
    dataset.items = [pixels, pixels // 2] * 3
    if from_files:
        (tmp_path / "a").mkdir()
        for number, item in enumerate(dataset.items):
            v2.functional.to_pil_image(item).save(tmp_path / "a" / f"{number}.png")
        dataset = ImageFolder(
            tmp_path, v2.Compose([v2.CenterCrop(image.size[::-1]), v2.ToImage(), *steps])
        )
    loader, _ = compare(dataset, epochs(1), num_workers=workers, is_partly_native=True)
    assert loader.stats().native_batches == 3


def test_contrast_on_a_large_tensor_is_left_to_torch():
    steps = [v2.ColorJitter(contrast=0.9), v2.RandomEqualize(1)]
    loader, _ = compare(Pictures(3, steps, [(300, 280)]), path="not native")
    assert loader.stats().hybrid_images == 0
    assert "over 65,793 pixels" in loader.explain().reasons[0]
    loader, _ = compare(
        Pictures(3, steps, [(64, 96), (300, 280)]), epochs(1), is_partly_native=True
    )
    assert loader.stats().native_batches == 2


def steps_of(api, medium):
    pillow = isinstance(medium, str)
    cases = [case for case in EXACT if pillow or not only_for_pillow(*case)]
    single = st.sampled_from(cases).map(lambda case: getattr(api, case[0])(**case[1]))
    parts = st.lists(single.filter(lambda t: type(t) is not api.Grayscale), min_size=1, max_size=3)
    classes = [api.RandomApply, api.RandomChoice, api.RandomOrder, api.Compose]
    kinds = st.sampled_from([*filter(is_native_here, classes)])
    return single | st.builds(lambda kind, inner: kind(inner), kinds, parts)


@settings(max_examples=30)
@given(choose=st.data(), kind=st.sampled_from(KINDS), seed=st.integers(0, 99))
def test_random_chains_equal_torchvision(vector_target, choose, kind, seed):
    api, medium = kind
    steps = choose.draw(st.lists(steps_of(api, medium), min_size=2, max_size=5))
    check(Pictures(medium, [*steps, api.CenterCrop(12 + seed % 9)], SIZES[4:]), seed=seed)


def test_an_operation_may_be_taken_out_of_a_policy_but_not_made_up():
    policy = v2.TrivialAugmentWide()
    space = policy._AUGMENTATION_SPACE = dict(list(policy._AUGMENTATION_SPACE.items())[5:9])
    compare_whole(Pictures("RGB", [policy]))
    space["Rotate"] = (lambda bins, height, width: torch.rand(bins), True)
    compare(Pictures("RGB", [policy]), path="not native")


def rows_of_the_page():
    """The names in each row of the table, with what it says of Pillow images and of tensors."""
    page = (CHECKOUT / "docs" / "transforms.md").read_text()
    for line in page.splitlines():
        if line.startswith("| `"):
            names, on_pillow, on_tensors, _ = (cell.strip() for cell in line.split("|")[1:-1])
            yield from ((name, on_pillow, on_tensors) for name in re.findall(r"`(\w+)`", names))


def test_the_page_lists_just_the_native_transforms():
    listed = [name for name, *_ in rows_of_the_page()]
    assert sorted(listed) == sorted({cls.__name__ for cls in KNOWN})


def example_of(api, name):
    special = {
        "GaussianBlur": {"kernel_size": 5},
        "RandomErasing": {"p": 1},
        "ToDtype": {"dtype": torch.float32, "scale": True},
        "ConvertImageDtype": {"dtype": torch.float32},
        "Normalize": {"mean": [0.5], "std": [0.3]},
        **{
            n: {"transforms": [api.RandomRotation(9)]}
            for n in ("RandomApply", "RandomChoice", "RandomOrder")
        },
    }
    return getattr(api, name)(**{**dict(EXACT[::-1]), **special}.get(name, {}))


@pytest.mark.parametrize(("name", "on_pillow", "on_tensors"), list(rows_of_the_page()))
def test_the_page_says_where_each_is_native(name, on_pillow, on_tensors):
    for api, medium, claim in [(v1, "RGB", on_pillow), (v2, "RGB", on_pillow), (v2, 3, on_tensors)]:
        if claim == "-" or not hasattr(api, name):
            continue
        needs_floats = name in ("Normalize", "RandomErasing", "ConvertImageDtype", "ToDtype")
        floats = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)] * needs_floats
        dataset = Pictures(medium, [*floats, example_of(api, name)], [(200, 180), (40, 44)])
        assert claim == "yes"
        check_whole(dataset, getattr(api, name), program=epochs(1))
