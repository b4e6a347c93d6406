import copy
import gc
import itertools
import mmap
import os
import pickle
import time
from pathlib import Path

import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.io import decode_image
from torchvision.transforms import v2

import ringloader
from parity import assert_same, compare, compare_whole, drain, epochs, picture, training_chain
from ringloader import _core

MODES = ["auto", "index", "pixels"]
COUNT = 12
PIXEL_BYTES = 3 * 120 * 160


@pytest.fixture(autouse=True)
def _no_earlier_loaders():
    gc.collect()


def settle():
    """The stamp of a file that has only just changed is not trusted."""
    time.sleep(0.05)


def save(path, seed, **options):
    picture(120, 160, seed).save(path, **{"subsampling": seed % 3, "quality": 95, **options})


@pytest.fixture
def root(tmp_path):
    (tmp_path / "a").mkdir()
    for number in range(COUNT):
        save(tmp_path / "a" / f"{number:02}.jpg", number)
    if os.stat(tmp_path).st_ctime_ns % 10**9 == 0:
        time.sleep(2)
    settle()
    return tmp_path


def own_collate(samples):
    return torch.utils.data.default_collate(samples)


def hits_by_epoch(loader, count=3):
    totals = [loader.stats().cache_hits]
    for _ in range(count):
        drain(loader)
        totals.append(loader.stats().cache_hits)
    return [after - before for before, after in itertools.pairwise(totals)]


@pytest.mark.parametrize("mode", [*MODES, None])
@pytest.mark.parametrize("workers", [0, 2])
def test_every_epoch_equals_stock(root, mode, workers):
    loader, _ = compare_whole(
        ImageFolder(root, training_chain()),
        epochs(4),
        ours={"cache": mode},
        batch_size=5,
        shuffle=True,
        num_workers=workers,
    )
    assert loader.stats().cache_hits == (0 if mode is None else 3 * COUNT)
    assert loader.stats().fallback_files == 0


@pytest.mark.sanitized
@pytest.mark.parametrize("mode", MODES)
def test_other_formats_and_grey_files_equal_stock(own_dataset, mode):
    folder = Path(own_dataset.root) / "class0"
    picture(90, 70).convert("L").save(folder / "grey.jpg")
    picture(90, 70).convert("L").save(folder / "grey.png")
    picture(90, 70).convert("P").save(folder / "palette.png")
    picture(90, 70).convert("CMYK").save(folder / "inks.jpg")
    picture(90, 70).save(folder / "progressive.jpg", progressive=True)
    picture(90, 70).save(folder / "restarts.jpg", restart_marker_blocks=3)
    settle()
    dataset = ImageFolder(own_dataset.root, training_chain())
    loader, _ = compare_whole(dataset, epochs(3), ours={"cache": mode}, batch_size=8, num_workers=2)
    assert loader.stats().fallback_files == 3
    assert loader.stats().cache_hits >= {"auto": 50, "index": 1, "pixels": 100}[mode]


@pytest.mark.parametrize("mode", MODES)
def test_real_photographs_equal_stock(real_data, mode):
    dataset = ImageFolder(real_data / "imagenet-250", training_chain(64))
    options = {"cache": mode, "cache_bytes": 2**30}
    loader, _ = compare_whole(dataset, epochs(3), ours=options, batch_size=50, num_workers=2)
    assert loader.stats().cache_hits == 2 * len(dataset)
    if mode == "index":
        files = sum(os.path.getsize(path) for path, _ in dataset.samples)
        assert loader.stats().cache_bytes < 0.04 * files


def test_tensors_from_decode_image_equal_stock(root):
    chain = v2.Compose([v2.Resize(40), v2.RandomCrop(32), v2.ToDtype(torch.float32, scale=True)])
    dataset = ImageFolder(root, chain, loader=decode_image)
    loader, _ = compare_whole(dataset, ours={"cache": "pixels"}, batch_size=4, num_workers=1)
    assert loader.stats().cache_hits == COUNT


@pytest.mark.sanitized
@pytest.mark.parametrize("method", [None, "fork"])
@pytest.mark.parametrize("mode", ["index", "pixels"])
def test_workers_of_the_hybrid_path_share_one_cache_that_outlives_them(root, mode, method):
    workers = {"num_workers": 2, "multiprocessing_context": method} if method else {}
    loader, _ = compare(
        ImageFolder(root, training_chain()),
        path="hybrid",
        ours={"cache": mode},
        batch_size=3,
        shuffle=True,
        collate_fn=own_collate,
        **workers,
    )
    assert loader.stats().cache_hits == COUNT
    assert "cache" in str(loader.explain())


def test_a_spawned_worker_fills_the_trainers_cache(root):
    dataset = torch.utils.data.Subset(ImageFolder(root, training_chain()), [*range(COUNT)] * 4)
    loader, _ = compare(
        dataset,
        epochs(1),
        path="hybrid",
        ours={"cache": "pixels"},
        batch_size=4,
        collate_fn=own_collate,
        num_workers=1,
        multiprocessing_context="spawn",
    )
    assert loader.stats().cache_bytes > COUNT * PIXEL_BYTES
    assert loader.stats().cache_hits >= COUNT


def test_auto_keeps_an_index_and_then_the_pixels_if_all_fit(root):
    dataset = ImageFolder(root, training_chain())
    roomy = ringloader.DataLoader(dataset, 4, num_workers=1, cache_bytes=2 * COUNT * PIXEL_BYTES)
    drain(roomy)
    assert 0 < roomy.stats().cache_bytes < PIXEL_BYTES
    drain(roomy)
    assert roomy.stats().cache_bytes > COUNT * PIXEL_BYTES

    tight = ringloader.DataLoader(dataset, 4, num_workers=1, cache_bytes=(COUNT - 1) * PIXEL_BYTES)
    assert hits_by_epoch(tight) == [0, COUNT, COUNT]
    assert tight.stats().cache_bytes < PIXEL_BYTES


def test_a_cache_that_is_too_small_keeps_a_fixed_subset(root):
    for number in range(COUNT):  # These get no index, so each hit is one of pixels.
        save(root / "a" / f"{number:02}.jpg", number, format="PNG")
    settle()
    room = int(5.5 * PIXEL_BYTES)
    loader, _ = compare_whole(
        ImageFolder(root, training_chain()),
        ours={"cache": "pixels", "cache_bytes": room},
        batch_size=4,
        shuffle=True,
        num_workers=2,
    )
    assert loader.stats().cache_hits == 5
    assert hits_by_epoch(loader, 4)[1:] == [5, 5, 5]
    assert loader.stats().cache_bytes <= room


@pytest.mark.parametrize("room", [0, 1, 1024, 1500])
@pytest.mark.parametrize("mode", MODES)
def test_a_tiny_cache_changes_nothing(root, mode, room):
    options = {"cache": mode, "cache_bytes": room}
    loader, _ = compare_whole(ImageFolder(root, training_chain()), ours=options, batch_size=4)
    assert loader.stats().cache_bytes <= room


@pytest.mark.parametrize(
    ("steps", "kept"),
    [
        ([v1.Resize(30), v1.CenterCrop(20)], 20 * 20),
        ([v1.Resize(30), v1.RandomCrop(20), v1.RandomHorizontalFlip()], 30 * 40),
        ([v1.Resize(300), v1.RandomCrop(20)], 120 * 160),
        ([v1.RandomHorizontalFlip(), v1.Resize((20, 20))], 120 * 160),
        ([v1.Resize((20, 30)), v1.Grayscale(3), v1.Resize((9, 9))], 20 * 30),
    ],
)
def test_the_smallest_result_of_the_fixed_beginning_is_kept(root, steps, kept):
    dataset = ImageFolder(root, v1.Compose([*steps, v1.ToTensor()]))
    loader, _ = compare_whole(dataset, ours={"cache": "pixels"}, batch_size=4, num_workers=1)
    assert loader.stats().cache_hits == COUNT
    assert 0 < loader.stats().cache_bytes / COUNT - 3 * kept < 500


class TwoViews:
    def __init__(self, one, other):
        self.one, self.other = one, other

    def __call__(self, image):
        return [self.one(image), self.other(image)]


@pytest.mark.parametrize("second", [30, 50])
def test_views_share_only_what_all_of_them_begin_with(root, second):
    views = (v1.Compose([v1.Resize(n), v1.RandomCrop(20), v1.ToTensor()]) for n in (30, second))
    dataset = ImageFolder(root, TwoViews(*views))
    loader, _ = compare_whole(dataset, ours={"cache": "pixels"}, batch_size=4, num_workers=1)
    assert loader.stats().cache_hits == COUNT
    assert (loader.stats().cache_bytes > COUNT * PIXEL_BYTES) == (second != 30)


@pytest.mark.parametrize("collate_fn", [None, own_collate])
def test_changing_the_transforms_between_epochs_never_brings_old_pixels(root, collate_fn):
    def program(loader):
        results = []
        for size, filter in [(30, 2), (30, 2), (30, 3), (31, 3), (30, 2), (30, 2)]:
            resize = v1.Resize(size, interpolation=filter)
            loader.dataset.transform = v1.Compose([resize, v1.RandomCrop(20), v1.ToTensor()])
            results.append(drain(loader))
        return results

    loader, _ = compare(
        ImageFolder(root, training_chain()),
        program,
        path="hybrid" if collate_fn else "native",
        ours={"cache": "pixels"},
        batch_size=4,
        num_workers=1,
        collate_fn=collate_fn,
    )
    assert loader.stats().cache_hits == (5 if collate_fn else 4) * COUNT  # That keeps whole images.


def test_two_uses_of_one_file_settle_on_what_they_share(root):
    chains = (v1.Compose([v1.Resize(n), v1.RandomCrop(20), v1.ToTensor()]) for n in (100, 110))
    dataset = torch.utils.data.ConcatDataset([ImageFolder(root, chain) for chain in chains])
    loader, _ = compare_whole(dataset, epochs(4), batch_size=4, num_workers=1)
    held = loader.stats().cache_bytes
    assert hits_by_epoch(loader, 2) == [2 * COUNT] * 2
    assert loader.stats().cache_bytes == held


class Unmeasurable(ImageFolder):
    def __len__(self):
        return super().__len__() + int(torch.rand(1))


@pytest.mark.parametrize("workers", [0, 1])
def test_the_datasets_length_is_not_asked_for(root, workers):
    dataset = Unmeasurable(root, training_chain())
    loader, _ = compare_whole(dataset, sampler=range(COUNT), batch_size=4, num_workers=workers)
    assert loader.stats().cache_bytes > COUNT * PIXEL_BYTES


def rewrite_in_place(path):
    """With the same inode, size and time of modification."""
    before, other = os.stat(path), path.with_suffix(".new")
    save(other, 77, format="JPEG", quality=50)
    path.write_bytes(other.read_bytes().ljust(before.st_size, b"\0"))
    other.unlink()
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert os.stat(path).st_size == before.st_size


def replace_by_a_smaller(path):
    picture(50, 60, 5).save(path.with_suffix(".new"), "PNG")
    path.with_suffix(".new").replace(path)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "change", [rewrite_in_place, replace_by_a_smaller, Path.unlink, lambda p: os.truncate(p, 900)]
)
def test_a_file_that_changed_is_read_again(root, mode, change):
    dataset = ImageFolder(root, training_chain())
    ours = ringloader.DataLoader(dataset, 4, num_workers=1, cache=mode)
    assert hits_by_epoch(ours) == [0, COUNT, COUNT]
    change(root / "a" / "05.jpg")
    results = []
    for loader in (ours, torch.utils.data.DataLoader(dataset, 4, num_workers=1)):
        torch.manual_seed(1)
        results.append(epochs()(loader))
    assert_same(*results)


@pytest.mark.parametrize("mode", ["auto", "index"])
@pytest.mark.parametrize("collate_fn", [None, own_collate])
def test_a_change_that_leaves_the_timestamps_alone_is_seen(root, mode, collate_fn):
    path = root / "a" / "05.jpg"
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[:] = mapping[:]  # Only the first write to a page may move the timestamps.
        settle()
        dataset = ImageFolder(root, training_chain())
        ours = ringloader.DataLoader(dataset, 4, cache=mode, collate_fn=collate_fn)
        assert hits_by_epoch(ours) == [0, COUNT, COUNT]
        save(other := root / "other", 77, format="JPEG", quality=50)
        mapping[:] = other.read_bytes().ljust(len(mapping), b"\0")
        results = []
        for loader in (ours, torch.utils.data.DataLoader(dataset, 4)):
            torch.manual_seed(1)
            results.append(drain(loader))
    assert_same(*results)


@pytest.mark.parametrize(("age", "is_trusted"), [(0, False), (9, True)])
def test_pixels_save_the_read_unless_the_file_has_only_just_changed(root, age, is_trusted):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    path = root / "a" / "05.jpg"
    path.write_bytes(path.read_bytes().ljust(4 << 20, b"\0"))
    loader = ringloader.DataLoader(ImageFolder(root, training_chain()), COUNT, cache="pixels")
    loader.explain()
    for _ in range(5):  # Until the epoch ends within the two seconds that such a stamp is new for.
        stamp = (time.time_ns() // 10**9 + 1 - age) * 10**9  # As a file system of whole seconds.
        os.utime(path, ns=(stamp, stamp))
        settle()
        drain(loader)
        if is_trusted or time.time_ns() < stamp + 2 * 10**9:
            break
    before = bytes_read()
    drain(loader)
    assert (bytes_read() - before < 4 << 20) == is_trusted


@pytest.mark.parametrize("persistent_workers", [False, True])
def test_a_cache_full_of_outdated_files_starts_afresh(root, persistent_workers):
    room = int(1.5 * COUNT * PIXEL_BYTES)
    dataset = ImageFolder(root, training_chain())
    options = {"num_workers": 1, "persistent_workers": persistent_workers}
    loader = ringloader.DataLoader(dataset, 4, cache="pixels", cache_bytes=room, **options)
    drain(loader)
    for number in range(COUNT):
        save(root / "a" / f"{number:02}.jpg", number + 1, format="PNG")
    settle()
    assert hits_by_epoch(loader) == [0, 0, COUNT]
    loader.cache = None
    assert hits_by_epoch(loader, 2)[1] == loader.stats().cache_bytes == 0


def test_a_copy_of_a_file_is_kept_once(root):
    (root / "a" / "copy.jpg").write_bytes((root / "a" / "00.jpg").read_bytes())
    loader = ringloader.DataLoader(ImageFolder(root, training_chain()), cache="pixels")
    assert hits_by_epoch(loader, 1) == [1]
    assert COUNT * PIXEL_BYTES < loader.stats().cache_bytes < (COUNT + 1) * PIXEL_BYTES


def test_loaders_share_one_cache_and_one_budget_and_count_their_own_hits(root):
    room, dataset = int(7.5 * PIXEL_BYTES), ImageFolder(root, training_chain())
    first, same, other = (
        ringloader.DataLoader(dataset, sampler=rows, cache="pixels", cache_bytes=room)
        for rows in (range(6), range(6), range(6, 12))
    )
    assert [hits_by_epoch(loader, 1) for loader in (first, same, other)] == [[0], [6], [0]]
    assert first.stats().cache_hits == 0
    assert 7 * PIXEL_BYTES < first.stats().cache_bytes == other.stats().cache_bytes <= room


@pytest.mark.parametrize("mode", [*MODES, None])
def test_a_machine_without_our_decoder_gives_the_same_batches(root, mode, request):
    request.addfinalizer(lambda: _core.do_without_own_decoder(False))
    _core.do_without_own_decoder(True)
    dataset = ImageFolder(root, training_chain())
    loader, _ = compare_whole(dataset, epochs(3), ours={"cache": mode}, batch_size=5, num_workers=2)
    assert loader.stats().fallback_files == 0
    assert loader.stats().cache_hits == {"auto": COUNT, "pixels": 2 * COUNT}.get(mode, 0)


def test_kept_pixels_still_heed_pillows_limit(root, monkeypatch):
    loader = ringloader.DataLoader(ImageFolder(root, training_chain()), COUNT, cache="pixels")
    drain(loader)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert drain(loader) == [Image.DecompressionBombError]


def test_the_choice_can_be_changed_and_is_copied_without_the_contents(root):
    loader = ringloader.DataLoader(ImageFolder(root, training_chain()), 4, cache="pixels")
    drain(loader)
    assert "decoded images (0.7 of" in str(loader.explain())
    for other in (pickle.loads(pickle.dumps(loader)), copy.deepcopy(loader)):
        assert (other.cache, other.stats().cache_bytes) == ("pixels", 0)
    assert ringloader.convert(loader).cache == "pixels"
    assert ringloader.convert(loader, cache=None, cache_bytes=5).cache is None
    loader.cache = None
    drain(loader)
    assert loader.stats().cache_bytes == 0


def test_a_subclass_may_keep_its_own_attribute_called_cache(root):
    class Memo(ringloader.DataLoader):
        def __init__(self, *arguments):
            self.cache = {"mine": 1}
            super().__init__(*arguments)

    loader = Memo(ImageFolder(root, training_chain()), 4)
    drain(loader)
    assert loader.cache == {"mine": 1}
    assert loader.stats().cache_bytes > 0

    stock = torch.utils.data.DataLoader(loader.dataset, 4)
    stock.cache, stock.cache_bytes = "ram", "8G"
    assert hits_by_epoch(ringloader.convert(stock), 1) == [COUNT]  # The first loader filled it.


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"cache": "pixel"}, ValueError),
        ({"cache": True}, ValueError),
        ({"cache_bytes": -1}, ValueError),
        ({"cache_bytes": 2**70}, ValueError),
        ({"cache_bytes": "8G"}, TypeError),
        ({"cache_bytes": 0.5}, TypeError),
    ],
)
def test_a_bad_argument_is_named(options, error):
    with pytest.raises(error, match=f"^{next(iter(options))} should"):
        ringloader.DataLoader([1], **options)
    with pytest.raises(error, match=f"^{next(iter(options))} should"):
        ringloader.convert(torch.utils.data.DataLoader([1]), **options)
