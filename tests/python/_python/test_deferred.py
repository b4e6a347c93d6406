"""Pillow's calls on deferred images, and the decoders of arrays, against the libraries' own."""

import ctypes
import io
import os
import random
import re
import tarfile
import threading
import time

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image, ImageFilter, PngImagePlugin
from torch.utils import data
from torchvision import transforms as v1
from torchvision.transforms import v2

import pillow_calls
from parity import assert_same, compare, epochs, picture
from ringloader import DataLoader, _core
from ringloader._compat.pillow import CORE_KEY, CORE_TYPE
from ringloader._python.deferred import core
from ringloader._python.deferred.hooks import DeferredHooks
from ringloader._runtime.reports import DECODED, IMAGES

WORKERS = pytest.mark.parametrize("workers", [0, 2])
IN_ACCESS = 1


@pytest.fixture
def hooks():
    (made := DeferredHooks()).prepare()
    assert made.flaws == {}
    return made


def encoded(image, kind="JPEG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def opened(size=(90, 80)):
    return Image.open(io.BytesIO(encoded(picture(*size)))).convert("RGB")


def is_deferred(image):
    return type(vars(image)[CORE_KEY]) is not CORE_TYPE


def check_calls(hooks, seeds):
    for seed in seeds:
        expected, images = pillow_calls.play(seed)
        expected += pillow_calls.contents(images)
        with hooks.in_use():
            events, images = pillow_calls.play(seed)
            events += pillow_calls.contents(images) if seed % 3 else []
        events += [] if seed % 3 else pillow_calls.contents(images)
        assert events == expected, seed
    tally = hooks.collect()[1]
    assert tally[DECODED] > len(seeds) / 2
    assert tally[IMAGES] > len(seeds)


@pytest.mark.parametrize("start", [0, 700, 1400])
def test_random_calls_equal_pillows(hooks, start):
    check_calls(hooks, range(start, start + 700))


@pytest.mark.sanitized
def test_random_calls_on_each_vector_target(hooks, vector_target):
    start = 10_000 + 150 * _core.vector_targets().index(vector_target)
    check_calls(hooks, range(start, start + 150))


@pytest.mark.parametrize("mode", ["auto", "indices", "pixels"])
def test_random_calls_with_a_cache(hooks, mode):
    keeper = _core.CacheKeeper(_core.CacheMode[mode], None, _core.CacheScope.process, b"")
    for _ in range(3):
        hooks.cache = keeper.for_epoch(400)
        check_calls(hooks, range(200))
    assert keeper.usage()[2] > 0


def test_each_listed_call_stays_deferred(hooks):
    unknown = {"histogram", "paste by a mask", "draw", "putalpha", "pixels", "chops", "array"}
    unknown |= {"clone", "save", "look", "palette", "colours"}
    names = set(pillow_calls.calls(random.Random(0), picture(1, 1), None))
    seen = set()
    with hooks.in_use():
        for seed in range(6):
            for name in sorted(names - unknown):
                call = pillow_calls.calls(random.Random(seed), opened(), opened())[name]
                result = pillow_calls.attempt([], name, call)
                seen |= {name} if result is not None and is_deferred(result) else set()
    assert seen == names - unknown


@pytest.mark.parametrize("api", [v1, v2])
@pytest.mark.parametrize("colours", [17, 256])
def test_a_mask_with_a_palette_stays_deferred(hooks, api, colours):
    file = encoded(picture(90, 80).quantize(colours), "PNG")

    def transformed():
        mask = api.functional.resize(Image.open(io.BytesIO(file)), [99], Image.NEAREST)
        mask = api.functional.pad(api.functional.hflip(mask), [0, 0, 9, 20], fill=255)
        return api.functional.rotate(api.functional.crop(mask, 5, 7, 110, 100), 10.0, fill=1)

    expected = transformed()
    with hooks.in_use():
        mask = transformed()
        assert is_deferred(mask)
        assert_same(np.asarray(mask), np.asarray(expected))
    assert_same(mask.convert("RGB"), expected.convert("RGB"))


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
@pytest.mark.parametrize("lossless", [False, True])
def test_pil_loader_takes_webp_files(hooks, tmp_path, mode, lossless):
    (image := picture(90, 80)).putalpha(picture(90, 80, 1).convert("L"))
    image.convert(mode).save(path := str(tmp_path / "image.webp"), lossless=lossless, xmp=b"<a/>")
    expected = torchvision.datasets.folder.default_loader(path)
    with hooks.in_use():
        image = torchvision.datasets.folder.default_loader(path)
        assert is_deferred(image)
    assert_same([image, image.info], [expected, expected.info])
    assert hooks.collect()[1] == {DECODED: 1, IMAGES: 1}


def test_a_text_that_pillow_acts_on_counts_beside_a_palette(hooks):
    (text := PngImagePlugin.PngInfo()).add_text("interlace", "no")
    file = encoded(picture(90, 80).quantize(), "PNG", pnginfo=text)
    expected, events = [], []
    pillow_calls.attempt(expected, "", Image.open(io.BytesIO(file)).tobytes)
    with hooks.in_use():
        pillow_calls.attempt(events, "", Image.open(io.BytesIO(file)).tobytes)
    assert events == expected


def test_every_colour_goes_through_hsv_as_in_pillow(hooks):
    for colours in np.arange(1 << 24, dtype="<u4").view(np.uint8).reshape(4, 2048, 2048, 4):
        pixels = colours[..., :3].tobytes()
        images = [Image.frombytes(mode, (2048, 2048), pixels) for mode in ("RGB", "HSV")]
        expected = [images[0].convert("HSV"), images[1].convert("RGB")]
        with hooks.in_use():
            results = [images[0].convert("HSV"), images[1].convert("RGB")]
            assert all(map(is_deferred, results))
        assert_same(results, expected)


def test_a_long_chain_needs_no_deep_stack(hooks):
    with hooks.in_use():
        image = opened((9, 8))
        for _ in range(50_000):
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        assert is_deferred(image)
    assert_same(image, opened((9, 8)))


def test_an_image_that_escapes_is_an_ordinary_one(hooks):
    def blurred():
        return opened().filter(ImageFilter.GaussianBlur(1))

    seen = []
    with hooks.in_use():
        kept, lent = blurred(), blurred()
        thread = threading.Thread(target=lambda: seen.extend([lent.rotate(9), blurred()]))
        thread.start()
        thread.join()
        assert [*map(is_deferred, [kept, lent, *seen])] == [True, False, False, False]
    assert not is_deferred(kept)
    assert_same([kept, *seen], [blurred(), blurred().rotate(9), blurred()])


def test_small_images_do_not_keep_many_large_ones_alive(hooks):
    large = picture(2000, 2000)
    with hooks.in_use():
        small = [large.resize((9, 9)) for _ in range(20)]
        assert 0 < sum(map(is_deferred, small)) < 10


def test_a_copy_of_an_images_attributes_works_later(hooks):
    twin = Image.Image()
    with hooks.in_use():
        vars(twin).update(vars(opened()))
    assert_same(twin, opened())


def test_a_member_of_a_compressed_archive_is_read_once(hooks):
    class Counting(io.BytesIO):
        count = 0

        def read(self, size=-1):
            self.count += len(data := super().read(size))
            return data

    with tarfile.open(fileobj=(file := Counting()), mode="w:gz") as archive:
        for seed in range(30):
            member = tarfile.TarInfo(str(seed))
            member.size = len(contents := encoded(picture(200, 200, seed), quality=99))
            archive.addfile(member, io.BytesIO(contents))
    file.seek(0)
    with hooks.in_use(), tarfile.open(fileobj=file) as archive:
        for member in archive:
            Image.open(archive.extractfile(member)).load()
    assert file.count < 3 * len(file.getvalue())


def test_warps_without_a_colour_are_deferred_unless_they_take_little_of_a_large_image(hooks):
    large = picture(400, 400)
    with hooks.in_use():
        results = [
            opened().rotate(9),
            large.resize((70, 70)),
            large.resize((9, 9), 2, (0, 0, 70, 70)),
        ]
        assert [*map(is_deferred, results)] == [True, True, False]


def test_a_step_that_differs_from_pillows_is_left_to_it(hooks, monkeypatch):
    monkeypatch.setattr(core, "refused", {"resize"})
    with hooks.in_use():
        assert [is_deferred(opened().resize((9, 9))), is_deferred(opened())] == [False, True]


def test_a_method_that_is_not_known_gets_real_cores(hooks, monkeypatch):
    monkeypatch.delattr(core.Core, "paste")
    (expected := opened()).paste(opened((9, 9)), (3, 3))
    with hooks.in_use():
        (image := opened()).paste(opened((9, 9)), (3, 3))
    assert_same(image, expected)


def test_a_function_that_the_user_has_replaced_is_called(hooks, monkeypatch):
    monkeypatch.setattr(v1.functional.F_t, "normalize", lambda tensor, **_: "mine")
    hooks.prepare()
    with hooks.in_use():
        assert v1.Normalize([0.5], [0.5])(torch.rand(3, 4, 4)) == "mine"
    assert [*hooks.flaws] == ["Normalize"]


@pytest.mark.parametrize("api", [v1, v2])
def test_normalize_equals_torchvision_on_any_floats(hooks, api):
    values = torch.randn(3 * 35 * 21, generator=torch.Generator().manual_seed(0))
    values[:4] = torch.tensor([torch.inf, torch.nan, 1e-42, -0.0])
    planes, pixels = values.view(3, 35, 21), values.view(35, 21, 3).permute(2, 0, 1)
    tensors = [planes, pixels, planes[:1], planes[:, ::2], planes.double(), planes[None]]
    numbers = [[0.4, 0.5, 0.1], (0.3,), torch.tensor([0.2, 0.7, 9]), 0.5, [1, 2, 3], [1e-60]]

    def results():
        for tensor in tensors:
            for each in numbers:
                try:
                    yield api.functional.normalize(tensor, each, each)
                except (ValueError, RuntimeError) as error:
                    yield str(error)

    expected = [*results()]
    with hooks.in_use():
        ours = [*results()]
    assert_same(ours, expected)
    assert not any(tensor.untyped_storage().resizable() for tensor in ours[:2])  # They are ours.


def arrays_of(decode, count=300):
    for seed in range(count):
        try:
            yield decode(pillow_calls.file_of(random.Random(seed)))
        except RuntimeError as error:
            yield str(error)


@pytest.mark.parametrize("flags", [-1, 0, 1, 2, 128, 129])
@pytest.mark.parametrize("from_a_file", [False, True])
def test_opencv_gives_its_own_arrays(hooks, tmp_path, flags, from_a_file):
    cv2 = pytest.importorskip("cv2")

    def decode(contents):
        if b"acTL" in contents:
            return None  # It leaves parts of a damaged animation uninitialised.
        if from_a_file:
            (path := tmp_path / "file").write_bytes(contents)
            return cv2.imread(str(path), flags)
        return cv2.imdecode(np.frombuffer(contents + b"\0", np.uint8), flags=flags)

    expected = [*arrays_of(decode)]
    hooks.prepare()
    with hooks.in_use():
        assert_same([*arrays_of(decode)], expected)
    assert (hooks.collect()[1].get(DECODED, 0) > (60 if flags & 1 else 10)) == (flags != 2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("mode", ["UNCHANGED", "RGB", "GRAY"])
@pytest.mark.parametrize("turns", [False, True])
def test_decode_image_gives_its_own_tensors(hooks, mode, turns):
    def decode(contents):
        if not contents.startswith((b"\xff\xd8", b"\x89PNG")) or b"PLTE" in contents:
            return None  # It leaves parts of some such images uninitialised.
        try:
            if contents.startswith(b"\x89PNG"):
                Image.open(io.BytesIO(contents)).verify()
        except (OSError, SyntaxError, ValueError):
            return None  # torchvision 0.29 crashes on some damaged PNG files.
        tensor = torch.frombuffer(bytearray(contents), dtype=torch.uint8)
        return torchvision.io.decode_image(tensor, torchvision.io.ImageReadMode[mode], turns)

    expected = [*arrays_of(decode)]
    with hooks.in_use():
        assert_same([*arrays_of(decode)], expected)
    assert (hooks.collect()[1].get(DECODED, 0) > 60) == (mode != "GRAY")


class FromBytes(data.Dataset):
    """Nothing in it tells beforehand that it loads images."""

    def __init__(self, transform, count=12):
        self.files = [encoded(picture(150, 170, seed)) for seed in range(count)]
        self.read, self.transform = Image.open, transform

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return np.array(self.transform(self.read(io.BytesIO(self.files[index]))))


def fixed_steps(image):
    return image.resize((40, 30)).crop((2, 2, 22, 22))


def random_steps(image):
    return image.crop((random.randrange(99), 0, 150, random.randrange(50, 150))).resize((20, 20))


@WORKERS
@pytest.mark.parametrize("transform", [fixed_steps, random_steps])
def test_the_cache_serves_bytes_and_keeps_only_steps_that_repeat(workers, transform):
    options = {"batch_size": 4, "num_workers": workers, "explains_late": True}
    loader, _ = compare(FromBytes(transform), epochs(4), path="hybrid", **options)
    stats = loader.stats()
    assert (stats.decoded_files, stats.other_files, stats.cache_hits) == (48, 0, 36)
    assert (stats.cache_bytes > 12 * 150 * 170 * 3) == (transform is random_steps)


def test_views_share_a_decode():
    loader = DataLoader(FromBytes(lambda image: [random_steps(image) for _ in range(5)]), 4)
    list(loader), list(loader)
    assert (loader.stats().hybrid_images, loader.stats().cache_hits) == (120, 12)


def test_hybrid_is_said_only_if_something_has_gained():
    dataset = FromBytes(v1.Compose([v1.Resize(9, v1.InterpolationMode.NEAREST), np.array]), 4)
    dataset.files = [encoded(picture(20, 20), "BMP")] * 4
    loader = DataLoader(dataset, 2)
    list(loader)
    assert loader.explain().path == "python"
    assert "ringloader decoded 0 of 4 files" in str(loader.explain())


@WORKERS
@pytest.mark.parametrize("policy", ["rand-m9-mstd0.5-inc1", "augmix-m5-w3", "3a"])
def test_timms_training_recipes(dataset, workers, policy):
    timm = pytest.importorskip("timm.data")
    options = {"auto_augment": policy, "interpolation": "random", "re_prob": 0.3}
    dataset.transform = timm.create_transform(64, is_training=True, **options)
    compare(dataset, path="hybrid", batch_size=9, num_workers=workers)


class Slow(data.Dataset):
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        time.sleep(0.004)
        return np.array(Image.open(self.paths[index]).resize((9, 9)))


@WORKERS
def test_files_that_were_slow_are_read_ahead_in_the_next_epoch(tmp_path, workers):
    """In that epoch the dataset has others, so only reading ahead can open the old ones."""
    old, new = ([tmp_path / f"{age}{n}.jpg" for n in range(100)] for age in ("old", "new"))
    for path in old + new:
        path.write_bytes(encoded(picture(20, 20)))
    loader = DataLoader(dataset := Slow(old), 50, shuffle=True, num_workers=workers)
    list(loader)
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        libc.inotify_add_watch(events.fileno(), bytes(tmp_path), IN_ACCESS)
        dataset.paths = new
        list(loader)
        assert len(set(re.findall(rb"old\d+", events.read()))) == 100
