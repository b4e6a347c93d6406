"""A bad sample raises at its batch, or is skipped, and costs nothing else."""

import errno
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from PIL import Image, ImageFile, UnidentifiedImageError
from torchvision import transforms as v1

from image_files import claim_enormous_size
from parity import assert_same, compare, drain, picture
from places import TESTS
from ringloader import DataLoader

BAD = 9


def truncate(path):
    path.write_bytes(path.read_bytes()[:-40])


def damage_late(path):
    """The header is fine, so that draws are made before the damage is found."""
    picture(40, 40).save(path, "PNG")
    file = bytearray(path.read_bytes())
    file[100:140] = bytes(40)
    path.write_bytes(file)


FAULTS = {
    "truncated": (truncate, OSError),
    "empty": (lambda path: path.write_bytes(b""), UnidentifiedImageError),
    "text": (lambda path: path.write_text("<html>Not found</html>"), UnidentifiedImageError),
    "missing": (Path.unlink, FileNotFoundError),
    "folder": (lambda path: (path.unlink(), path.mkdir()), IsADirectoryError),
    "late": (damage_late, OSError),
    "enormous": (claim_enormous_size, Image.DecompressionBombError),
}


def spoil(dataset, fault, index=BAD):
    path = Path(dataset.samples[index][0])
    picture(40, 40).save(path, "JPEG")
    FAULTS[fault][0](path)
    return path


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("workers", [0, 2])
def test_a_bad_file_raises_at_its_batch_and_later_batches_equal_stock(own_dataset, fault, workers):
    path = spoil(own_dataset, fault)
    loader, batches = compare(own_dataset, drain, batch_size=4, num_workers=workers)
    assert [batch for batch in batches if isinstance(batch, type)] == [FAULTS[fault][1]]
    assert batches[BAD // 4] is FAULTS[fault][1]
    with pytest.raises(FAULTS[fault][1]) as raised:
        list(loader)
    assert f"{path} (sample {BAD})" in str(raised.value)
    assert 'on_error="skip"' in str(raised.value)


def test_an_unreadable_file(own_dataset):
    path = own_dataset.samples[BAD][0]
    os.chmod(path, 0)
    program = f"""
import errno, pytest, parity, ringloader
from torchvision.datasets import ImageFolder
dataset = ImageFolder({str(own_dataset.root)!r}, parity.training_chain())
loader, batches = parity.compare(dataset, parity.drain, batch_size=4, num_workers=2)
assert batches[2] is PermissionError
with pytest.raises(PermissionError, match={path!r}) as raised:
    list(loader)
assert raised.value.errno == errno.EACCES
"""
    # Root reads any file, unless it gives up the capabilities for that.
    drop = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    subprocess.run([*drop, sys.executable, "-c", program], check=True, cwd=TESTS)


def test_a_missing_file_keeps_its_errno(own_dataset):
    path = spoil(own_dataset, "missing")
    with pytest.raises(FileNotFoundError) as raised:
        list(DataLoader(own_dataset))
    assert (raised.value.errno, raised.value.filename) == (errno.ENOENT, str(path))


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (1, False), (3, True)])
def test_many_faults_in_shuffled_and_broken_off_epochs(own_dataset, workers, persistent):
    for index, fault in zip(
        (2, 11, 12, 30, 41), ("late", "late", "empty", "truncated", "late"), strict=True
    ):
        spoil(own_dataset, fault, index)
    compare(
        own_dataset,
        lambda loader: [drain(loader, limit=limit) for limit in (None, 3, 1, None)],
        batch_size=3,
        shuffle=True,
        num_workers=workers,
        persistent_workers=persistent,
        ours={"num_threads": 4},
    )


def test_truncated_files_load_when_pillow_is_told_so(own_dataset, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    spoil(own_dataset, "truncated")
    loader, batches = compare(own_dataset, drain, batch_size=4, num_workers=2)
    assert all(isinstance(batch, list) for batch in batches)
    assert loader.stats().fallback_files == 1


def test_pillows_pixel_limit_is_honoured(dataset, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.warns(Image.DecompressionBombWarning):
        _, batches = compare(dataset, drain)
    assert Image.DecompressionBombError in batches


@pytest.mark.parametrize("workers", [0, 2])
def test_an_image_smaller_than_the_crop(dataset, workers):
    dataset.transform = v1.Compose([v1.RandomHorizontalFlip(), v1.RandomCrop(26), v1.ToTensor()])
    loader, batches = compare(dataset, drain, batch_size=3, num_workers=workers)
    assert ValueError in batches
    with pytest.raises(ValueError, match=r"00\.jpg \(sample 0\): Required crop size \(26, 26\)"):
        list(loader)


@pytest.mark.parametrize("workers", [0, 2])
def test_images_of_different_sizes(own_dataset, workers):
    spoil(own_dataset, "late", 3)
    own_dataset.transform = v1.Compose([v1.RandomHorizontalFlip(), v1.ToTensor()])
    sampler = [[0, 1, 2], [4, 4], [0, 1, 3], [5, 5], [6, 6]]
    loader, batches = compare(own_dataset, drain, batch_sampler=sampler, num_workers=workers)
    assert (batches[0], batches[2]) == (RuntimeError, OSError)
    with pytest.raises(RuntimeError, match=r"\(sample 1\): stack expects each tensor to be equal"):
        list(loader)


def test_a_read_that_never_ends_times_out(own_dataset):
    path = spoil(own_dataset, "missing", 0)
    os.mkfifo(path)
    iterator = iter(DataLoader(own_dataset, batch_size=4, num_workers=1, timeout=0.3))
    with pytest.raises(RuntimeError, match=r"timed out after 0\.3 seconds"):
        next(iterator)
    writer = threading.Thread(target=path.write_bytes, args=(b"",))
    writer.start()
    writer.join()


def unchanged(image):
    return image + 0  # The planner proves no arithmetic on an image.


@pytest.mark.parametrize("path", ["native", "hybrid"])
@pytest.mark.parametrize("workers", [0, 2])
def test_skipping_equals_stock_on_batches_without_the_bad_samples(own_dataset, path, workers):
    faults = {1: "late", 2: "missing", 9: "truncated", 22: "late", 23: "late", 43: "enormous"}
    files = [spoil(own_dataset, fault, index) for index, fault in faults.items()]
    files.append(own_dataset.samples[30][0])
    picture(5, 5).save(files[-1], "PNG")
    own_dataset.transform.transforms[:0] = [v1.RandomVerticalFlip(), v1.RandomCrop(20)]
    if path == "hybrid":
        own_dataset.transform.transforms.append(unchanged)
    batches = [list(range(start, min(start + 6, 45))) for start in range(0, 45, 6)]
    good = [[index for index in batch if index not in {*faults, 30}] for batch in batches]

    torch.manual_seed(0)
    stock = torch.utils.data.DataLoader(own_dataset, batch_sampler=good, num_workers=workers)
    expected = list(stock), torch.get_rng_state()
    torch.manual_seed(0)
    loader = DataLoader(own_dataset, batch_size=6, num_workers=workers, on_error="skip")
    with pytest.warns(RuntimeWarning, match="ringloader skipped") as warned:
        assert_same((list(loader), torch.get_rng_state()), expected)

    messages = [str(w.message) for w in warned if w.category is RuntimeWarning]
    assert all(sum(str(file) in message for message in messages) == 1 for file in files)
    assert loader.stats().skipped == len(messages) == 7
    assert loader.explain().path == path
    assert loader.stats().native_batches == (8 if path == "native" else 0)


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_batch_with_no_good_sample_raises_even_when_skipping(own_dataset, native, workers):
    first = spoil(own_dataset, "empty", 0)
    spoil(own_dataset, "late", 1)
    own_dataset.target_transform = None if native else lambda target: unchanged(target)
    iterator = iter(DataLoader(own_dataset, batch_size=2, num_workers=workers, on_error="skip"))
    with pytest.raises(UnidentifiedImageError, match=f"{first}.*No sample of this batch"):
        next(iterator)
    assert len(next(iterator)[0]) == 2


def test_an_index_out_of_range_is_never_skipped(dataset):
    with pytest.raises(IndexError):
        list(DataLoader(dataset, batch_sampler=[[0, 45]], on_error="skip"))


class DrawsPerBatch(torch.utils.data.Dataset):
    def __getitems__(self, indices):
        return list(torch.rand(1) + torch.tensor(indices))


def test_skipping_leaves_healthy_batches_of_a_batched_dataset_alone():
    subset = torch.utils.data.Subset(DrawsPerBatch(), range(9))
    compare(subset, path="python", batch_size=4, ours={"on_error": "skip"})


@pytest.mark.parametrize("at_first", [False, True])
def test_workers_keep_pillows_settings(own_dataset, monkeypatch, at_first):
    path, _ = own_dataset.samples[40]
    picture(200, 200).save(path, "JPEG")
    os.truncate(path, 4000)

    def program(loader):
        def change(*_):
            monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", not at_first)

        monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", at_first)
        return [drain(loader, change), drain(loader), ImageFile.LOAD_TRUNCATED_IMAGES]

    options = {"batch_size": 2, "num_workers": 1, "is_partly_native": True}
    _, (first, second, _) = compare(own_dataset, program, **options)
    assert (OSError in first, OSError in second) == (not at_first, at_first)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    spawned = DataLoader(own_dataset, num_workers=1, multiprocessing_context="spawn")
    assert "LOAD_TRUNCATED_IMAGES is set" in spawned.explain().reasons[0]
