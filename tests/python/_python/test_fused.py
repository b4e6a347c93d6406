"""Known transforms between the user's own run as one native call, and give Pillow's image."""

import io
import os

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder, folder
from torchvision.transforms import v2

from parity import compare, drain, picture
from ringloader import DataLoader, _core
from ringloader._python.deferred import fused, images, tensors


class Views(data.Dataset):
    def __init__(self, sources, load, transform):
        self.sources, self.load, self.transform = sources, load, transform

    def __len__(self):
        return len(self.sources)

    def __getitem__(self, index):
        image = self.load(self.sources[index])
        view = self.transform(image)
        return view, view is image, getattr(view, "info", 0) is image.info, torch.rand(1)


def own(image):
    return os.getpid() and image  # The tracer gives up on this.


LOADS = {
    "not loaded yet": Image.open,
    "converted": lambda path: Image.open(path).convert("RGB"),
    "by torchvision": lambda path: folder.pil_loader(path),
    "from Pillow's memory": lambda path: Image.open(path).convert("RGBA").convert("RGB"),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("fused")
    for number in range(4):
        picture(70, 66 + number, number).save(root / f"{number}.jpg", dpi=(number + 1, 7))
    picture(70, 66).save(root / "4.png", transparency=(1, 2, 3))
    return sorted(map(str, root.iterdir()))


@pytest.fixture
def results(monkeypatch):
    found, apply = [], fused._ToImage.apply
    monkeypatch.setattr(fused._ToImage, "apply", lambda *a: found.append(apply(*a)) or found[-1])
    return found


def quick_ones(api):
    return [
        api.RandomHorizontalFlip(),
        api.RandomVerticalFlip(1),
        api.Resize((70, 66)),
        api.Resize(40),
        api.CenterCrop((70, 66)),
        api.CenterCrop(68),
        api.RandomGrayscale(0.5),
        api.RandomSolarize(99),
        own,
    ]


def slow_ones(api):
    jitters = [api.ColorJitter(**{name: 0.4}) for name in ("brightness", "contrast", "saturation")]
    return [
        *jitters,
        api.ColorJitter(hue=0.2),
        api.ColorJitter(),
        api.RandomApply([jitters[2], api.RandomHorizontalFlip()]),
        api.RandomResizedCrop(30),
        api.RandomResizedCrop((70, 66), (1, 1)),
        api.GaussianBlur(3),
    ]


@st.composite
def composes(draw):
    api = draw(st.sampled_from([v1, v2]))
    others = st.lists(st.sampled_from(quick_ones(api) + slow_ones(api)), max_size=2)
    inner = [draw(st.sampled_from(slow_ones(api))), *draw(others)]
    return api.Compose([*draw(others), *([api.Compose(inner)] if draw(st.booleans()) else inner)])


def test_pixels_metadata_and_identity_are_pillows(files, results):
    @given(composes(), st.sampled_from(list(LOADS)))
    @settings(max_examples=100)
    def check(compose, load):
        dataset = Views(files, LOADS[load], compose)
        compare(dataset, drain, path="not native", collate_fn=list, explains_late=True)

    check()
    assert 100 < sum(result is not None for result in results) < len(results)


@pytest.mark.parametrize("api", [v1, v2])
@pytest.mark.parametrize("load", LOADS)
def test_each_stretch_of_known_transforms_is_one_call(files, results, api, load):
    colours = api.Compose([api.RandomHorizontalFlip(), api.ColorJitter(0.4, 0.4, 0.2, 0.1)])
    steps = [api.RandomResizedCrop(40), colours, own, api.GaussianBlur(3), own, v1.ToTensor()]
    compare(Views(files[:4], LOADS[load], api.Compose(steps)), drain, path="hybrid", batch_size=2)
    assert [type(result) for result in results] == [Image.Image] * 8


def test_small_results_do_not_keep_many_large_sources_alive(results):
    def count_deferred(samples):
        return sum(images.deferred_core_of(view) is not None for view, *_ in samples)

    large = picture(1000, 1000)
    dataset = Views([None] * 40, lambda _: own(large), v1.Compose([v1.RandomResizedCrop(9)]))
    (count,) = DataLoader(dataset, 40, collate_fn=count_deferred)
    assert len(results) == 40
    assert 0 < count <= 17


def test_a_cut_file_raises_between_the_same_draws(files, results):
    with open(files[0], "rb") as file:
        contents = file.read()
    steps = v1.Compose([v1.RandomResizedCrop(20), v1.RandomHorizontalFlip(), own, v1.ToTensor()])
    dataset = Views(
        [contents, contents[:-900], contents], lambda b: Image.open(io.BytesIO(b)), steps
    )
    _, events = compare(dataset, drain, path="hybrid", explains_late=True)
    assert events[1] is OSError
    assert [result is None for result in results] == [False, True, False]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("collate_fn", [list, None])
def test_images_of_v2_keep_their_layout_and_stack_as_under_stock(
    photos, monkeypatch, dtype, collate_fn
):
    stacked, write = [], _core.write_planar
    monkeypatch.setattr(_core, "write_planar", lambda *given: stacked.append(write(*given)))
    steps = [own, v2.RandomResizedCrop((99, 113)), v2.ToImage(), v2.ToDtype(dtype, scale=True)]
    dataset = data.Subset(ImageFolder(photos, v2.Compose(steps)), range(6))
    loader, _ = compare(dataset, drain, path="hybrid", batch_size=3, collate_fn=collate_fn)
    assert (loader.stats().hybrid_images, len(stacked)) == (6, 0 if collate_fn else 6)


@pytest.mark.parametrize("api", [v1, v2])
def test_a_blur_that_is_called_by_itself_forces_no_pixels(files, api):
    def blur(image):
        return api.functional.gaussian_blur(own(image), [3, 5], [0.7, 0.7]).resize((9, 9))

    dataset = Views(files[:4], LOADS["converted"], blur)
    loader, _ = compare(dataset, drain, path="hybrid", collate_fn=list, explains_late=True)
    assert loader.stats().hybrid_images == 4


def test_a_blur_that_differs_from_torchvisions_is_not_used(files, monkeypatch):
    monkeypatch.setattr(tensors, "_blurred", lambda core, *_: Image.new(core.mode, core.size))
    monkeypatch.setattr(tensors, "_blurs_as", tensors._blurs_as.__wrapped__)
    dataset = Views(
        files[:2], LOADS["converted"], lambda i: v1.functional.gaussian_blur(own(i), [3, 3], [0.7])
    )
    compare(dataset, drain, path="hybrid", collate_fn=list, explains_late=True)
