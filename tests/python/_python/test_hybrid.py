"""torchvision's transforms run on our kernels in the middle of the user's code."""

import copy
import random
import struct
import threading

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFile, ImageOps
from torch.utils import data
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from parity import compare, drain, epochs, picture, training_chain
from ringloader import DataLoader
from ringloader._python.deferred import tensors
from ringloader._python.deferred.survey import survey

WORKERS = pytest.mark.parametrize("workers", [0, 2])


class Custom(data.Dataset):
    def __init__(self, photos, transform, mode="RGB"):
        self.paths = [path for path, _ in ImageFolder(photos).samples]
        self.transform, self.mode = transform, mode

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image = Image.open(self.paths[index])
        image = image.convert(self.mode) if self.mode else image
        return torch.rand(1), self.transform(image), np.random.rand(), torch.rand(1)


class TwoCrops:
    def __init__(self, transform):
        self.transform = transform

    def __call__(self, image):
        return [self.transform(image), self.transform(image)]


def jitter(image):
    return image.rotate(random.random() * 90 + torch.rand(1).item())


def closure(transform):
    return lambda image: transform(image).flip(0)


NORMALIZE = v1.Normalize(0.5, 0.2)
CHAIN = v1.Compose([*training_chain().transforms[:3], NORMALIZE])
# With the fewest images that the kernels make for each sample.
PLACES = {
    "in a custom dataset": (CHAIN, 1),
    "in a two-crop wrapper": (TwoCrops(CHAIN), 2),
    "in a closure": (closure(CHAIN), 1),
    "around a Lambda": (v1.Compose([v1.Resize((30, 31)), v1.Lambda(jitter), CHAIN]), 1),
    "before a transform of tensors": (
        v1.Compose([v1.RandomResizedCrop(16), v1.AugMix(), v1.ToTensor(), NORMALIZE]),
        1,
    ),
    "before a move on the tensor": (
        v1.Compose([v1.Resize((9, 9)), v1.ToTensor(), v1.RandomCrop(5), v1.RandomErasing()]),
        1,
    ),
    "in RandomApply": (v1.Compose([v1.RandomApply([CHAIN], 1.0)]), 1),
    "alone": (v2.RandomResizedCrop(12), 1),
    "channels last": (
        v2.Compose([v2.RandomResizedCrop(8), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]),
        1,
    ),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("mode", ["RGB", "L"])
@WORKERS
def test_transforms_run_natively_wherever_they_sit(photos, place, mode, workers):
    transform, runs = PLACES[place]
    options = {"batch_size": 8, "shuffle": True, "num_workers": workers, "collate_fn": list}
    loader, _ = compare(Custom(photos, transform, mode), path="hybrid", **options)
    stats = loader.stats()
    assert (stats.decoded_files, stats.other_files) == (80, 10)  # Five are WebP files.
    assert stats.hybrid_images >= 80 * runs


@pytest.mark.parametrize("api", [v1, v2])
def test_the_known_end_of_a_compose_is_one_native_call(photos, api, monkeypatch):
    def program(loader):
        if isinstance(loader, DataLoader):
            monkeypatch.setattr(tensors, "_normalized", None)
        return drain(loader)

    steps = [jitter, api.RandomResizedCrop(9), v1.ToTensor(), NORMALIZE, v1.RandomErasing()]
    loader, _ = compare(Custom(photos, api.Compose(steps)), program, path="hybrid", batch_size=9)
    assert loader.stats().hybrid_images >= 45


def test_a_step_may_change_the_later_ones(photos):
    def make():
        def grow(image):
            chain.transforms[1].size = (8 + random.randrange(2), 9)
            return image

        chain = v1.Compose([grow, v1.Resize((8, 9)), v1.ToTensor()])
        return Custom(photos, chain)

    compare(make, path="hybrid", collate_fn=list)


def test_spawned_workers_plan_for_themselves(photos):
    options = {"batch_size": 9, "num_workers": 1, "multiprocessing_context": "spawn"}
    compare(Custom(photos, training_chain()), epochs(1), path="hybrid", **options)


def noisy_collate(batch):
    images, targets = data.default_collate(batch)
    return images + torch.rand(1), targets


class OwnFolder(ImageFolder):
    def __getitem__(self, index):
        return *super().__getitem__(index), random.random()


@WORKERS
@pytest.mark.parametrize("unknown", ["collate_fn", "target_transform", "subclass", "transform"])
def test_a_known_dataset_keeps_its_native_decode(photos, unknown, workers):
    dataset = (OwnFolder if unknown == "subclass" else ImageFolder)(photos, training_chain())
    if unknown == "target_transform":
        dataset.target_transform = lambda target: target + random.random()
    if unknown == "transform":
        dataset.samples = [sample for sample in dataset.samples if sample[0].endswith("jpg")]
        dataset.transform = v1.Compose([v1.Resize((9, 9)), lambda i: (i.info["jfif"], np.array(i))])
    options = {"batch_size": 8, "num_workers": workers}
    options["collate_fn"] = noisy_collate if unknown == "collate_fn" else None
    loader, _ = compare(data.Subset(dataset, range(30)), path="hybrid", **options)
    assert loader.stats().hybrid_images >= 60
    assert loader.stats().seconds["decoding"] > 0
    assert "ringloader decoded 60 of 60 files" in str(loader.explain())


def test_metadata_is_there_in_an_image_that_outlives_its_batch(photos):
    _, (batches,) = compare(ImageFolder(photos), epochs(1), path="hybrid", collate_fn=list)
    assert "jfif" in vars(batches[0][0][0])["info"]


def test_metadata_reaches_the_users_code(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "a").mkdir()
    for name in ("0.jpg", "1.png"):
        picture(30, 40).save(tmp_path / "a" / name, exif=exif)
    chain = v1.Compose([v1.Resize((8, 12)), ImageOps.exif_transpose, v1.ToTensor()])
    _, result = compare(ImageFolder(tmp_path, chain), drain, path="hybrid", batch_size=2)
    assert result[0][0].shape == (2, 3, 12, 8)


@WORKERS
@pytest.mark.parametrize("lazily", [False, True])
def test_a_damaged_file_raises_after_stocks_draws(own_dataset, workers, lazily):
    for number in (3, 20):
        picture(40, 40).save(path := own_dataset.samples[number][0], "PNG")
        with open(path, "r+b") as file:
            file.seek(100)
            file.write(bytes(40))
    dataset = Custom(own_dataset.root, training_chain(), None) if lazily else own_dataset
    options = {"batch_size": 4, "num_workers": workers, "collate_fn": list}
    loader, result = compare(dataset, path="hybrid", **options)
    assert result[0].count(OSError) == 2
    if not lazily:
        with pytest.raises(OSError, match=r"broken data|data stream") as raised:
            list(loader)
        assert own_dataset.samples[3][0] in repr((raised.value, vars(raised.value)))


class Fickle(Custom):
    def __getitem__(self, index):
        if index % 20 == 19:
            self.transform.transforms[0].size = (8 + index, 9)
        if index == 30:
            self.transform.transforms[1] = v1.RandomVerticalFlip()
        image = super().__getitem__(index)[1]
        return image, v1.Compose([v1.Resize(5 + index), v1.ToTensor()])(picture(9, 9))


@WORKERS
def test_transforms_that_the_users_code_changes_or_makes(photos, workers):
    compare(Fickle(photos, training_chain()), path="hybrid", num_workers=workers)


def test_the_users_objects_and_the_libraries_are_as_before(photos):
    def snapshot():
        classes = Image.Image, ImageFile.ImageFile, Image.core, v1.functional, torch.ops.image
        objects = (dataset, dataset.transform, *dataset.transform.transforms, *classes)
        return [(type(thing), copy.copy(dict(vars(thing)))) for thing in objects]

    dataset = Custom(photos, training_chain())
    dataset.paths[20] = "missing"
    loader = DataLoader(dataset, 8)
    loader.explain()
    before = snapshot()
    events = drain(loader, lambda *_: snapshot() == before or pytest.fail("changed"))
    assert FileNotFoundError in events
    assert loader.stats().hybrid_images > 0


def test_other_threads_get_the_libraries_own_code(photos):
    class Threaded(Custom):
        def __getitem__(self, index):
            results = []
            thread = threading.Thread(
                target=lambda: results.append(Custom.__getitem__(self, index))
            )
            thread.start()
            thread.join()
            return results[0]

    loader, _ = compare(lambda: Threaded(photos, training_chain()), path="not native", batch_size=9)
    assert (loader.explain().path, loader.stats().hybrid_images) == ("python", 0)


class Sometimes(torch.nn.Module):
    def __call__(self, image):
        return super().__call__(image) if torch.rand(1) < 0.5 else image


class SometimesResize(v1.Resize, Sometimes):
    pass


def test_a_subclass_keeps_the_call_of_its_mixin(photos):
    chain = v1.Compose([SometimesResize((4, 4)), v1.Resize((8, 8)), v1.ToTensor()])
    compare(Custom(photos, chain), drain, path="hybrid", batch_size=9)


def test_other_modes_are_left_to_pillow_and_the_stats_say_so(photos):
    chain = v2.Compose([v2.RandomResizedCrop(8), v2.PILToTensor()])
    loader, _ = compare(Custom(photos, chain, "RGBA"), drain, path="hybrid", batch_size=9)
    assert loader.stats().early_renders == {"Image.convert": loader.stats().decoded_files}
    assert "Pillow needed the pixels for Image.convert" in str(loader.explain())


@WORKERS
def test_an_image_with_boxes_and_a_mask(photos, workers):
    steps = [v2.RandomZoomOut(), v2.RandomPhotometricDistort(), v2.RandomRotation(9)]
    chain = v2.Compose([*steps, v2.RandomResizedCrop(70), v2.ToImage()])

    def with_targets(image):
        size = image.size[::-1]
        boxes = tv_tensors.BoundingBoxes([[1, 1, 9, 9]], format="XYXY", canvas_size=size)
        return chain(image, boxes, tv_tensors.Mask(torch.eye(*size)))

    options = {"batch_size": 9, "num_workers": workers, "collate_fn": list}
    loader, _ = compare(Custom(photos, with_targets), drain, path="hybrid", **options)
    assert loader.stats().decoded_files > 0


sides = st.integers(2, 30)


@st.composite
def steps(draw):
    api, size = draw(st.sampled_from([v1, v2])), draw(st.tuples(sides, sides))
    moves = [api.Resize(size), api.RandomResizedCrop(size), api.RandomHorizontalFlip(), jitter]
    moves += [api.CenterCrop(size), api.RandomCrop(size, 2), api.Grayscale(), api.Resize(size[0])]
    return draw(st.sampled_from(moves))


ENDINGS = [
    [],
    [v1.ToTensor(), NORMALIZE],
    [v1.PILToTensor()],
    [v1.PILToTensor(), v1.ConvertImageDtype(torch.float32), NORMALIZE],
    [v2.ToImage()],
    [
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.5], [2]),
        v2.ToPureTensor(),
    ],
]


def test_a_single_row_keeps_stocks_strides(photos):
    chain = v2.Compose([v2.Resize((1, 5)), v2.PILToTensor()])
    compare(Custom(photos, chain), drain, path="not native", collate_fn=list)


@pytest.mark.parametrize(("mode", "first"), [("L", []), ("RGB", [v2.Grayscale()])])
@pytest.mark.parametrize("to_tensor", [v2.ToImage(), v2.PILToTensor()])
def test_grey_that_normalize_broadcasts_keeps_stocks_strides(photos, mode, first, to_tensor):
    floats = [to_tensor, v2.ToDtype(torch.float32, True), v2.Normalize([0.1, 0.2, 0.3], [2] * 3)]
    chain = v2.Compose([v2.RandomResizedCrop((12, 17)), *first, *floats])
    compare(Custom(photos, chain, mode), drain, path="hybrid", collate_fn=list)


@given(st.lists(steps(), max_size=3), st.sampled_from(ENDINGS), st.sampled_from(["RGB", "L"]))
@settings(max_examples=120)
def test_random_chains_give_stocks_samples(photos, moves, ending, mode):
    dataset = Custom(photos, v1.Compose([v1.RandomResizedCrop(21), *moves, *ending]), mode)
    compare(dataset, drain, path="hybrid", sampler=range(4), collate_fn=list)


def test_a_replaced_method_of_pillows_is_called_as_often_as_under_stock(photos, monkeypatch):
    def resize(*arguments, original=Image.Image.resize):
        random.random()
        return original(*arguments)

    monkeypatch.setattr(survey, "_verdicts", {})
    monkeypatch.setattr(Image.Image, "resize", resize)
    loader, _ = compare(Custom(photos, training_chain()), drain, path="python", batch_size=9)
    assert "Image.resize has been replaced" in str(loader.explain())


def test_an_open_that_is_replaced_in_mid_epoch_is_called(photos):
    def program(loader):
        with pytest.MonkeyPatch.context() as patch:
            return drain(loader, lambda *_: patch.setattr(Image, "open", lambda _: picture(30, 30)))

    compare(ImageFolder(photos, training_chain()), program, path="hybrid", collate_fn=list)


def test_a_warning_about_exif_data_comes_as_under_stock(tmp_path):
    (tmp_path / "a").mkdir()
    beyond_its_end = struct.pack("<2sHIHHHIII", b"II", 42, 8, 1, 270, 2, 900, 26, 0)
    picture(30, 40).save(tmp_path / "a" / "0.jpg", exif=b"Exif\0\0" + beyond_its_end)
    loader = DataLoader(ImageFolder(tmp_path, training_chain()), collate_fn=list)
    with pytest.warns(UserWarning, match="Truncated File Read|larger than file"):
        list(loader)
    assert loader.stats().decoded_files == 1


def test_a_dataset_may_use_up_its_indices(photos):
    class Popping(Custom):
        def __getitems__(self, indices):
            return [self[indices.pop()] for _ in range(len(indices))]

    compare(lambda: Popping(photos, training_chain()), path="hybrid", batch_size=9)
