"""Datasets of image files, which may be remote."""

import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torchvision import datasets
from torchvision.datasets import folder

from ringloader import _core
from ringloader._runtime.errors import FilePath, describe_location
from .connection import PATIENCE_SECONDS, error_of, is_s3, is_url
from .opener import Opener, Transform
from .progress import progress_bar
from .storage import Storage, checked_storage


class _Prefetching(datasets.DatasetFolder):  # type: ignore[misc]
    def __getitems__(self, indices: Sequence[Any]) -> list[Any]:
        """As indexing them in turn, but with all their downloads under way at once."""
        paths = []
        with contextlib.suppress(LookupError, TypeError):
            paths = [self.samples[index][0] for index in indices]
        is_ours = isinstance(self.loader, Opener)
        with self.loader.expecting(paths) if is_ours else contextlib.nullcontext():
            return [self[index] for index in indices]


class ImageFolder(_Prefetching, datasets.ImageFolder):  # type: ignore[misc]
    """torchvision's `ImageFolder`, whose `root` may also be `s3://bucket/prefix`.

    Its classes, order and samples are those that the same files give on a disk.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: Transform = None,
        target_transform: Transform = None,
        *,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
        storage: Storage | None = None,
    ) -> None:
        storage = checked_storage(storage)
        if is_url(root) and not is_s3(root):
            raise ValueError(
                f"{describe_location(root)} cannot be listed. Give its files' URLs to ImageList."
            )
        if isinstance(root, os.PathLike) and os.fspath(root).startswith("s3:/"):
            raise ValueError(f"root should be a string: a Path has made {root} of the URL")
        self._listing = _list_bucket(str(root), storage) if is_s3(root) else None
        loader = Opener(storage)
        super().__init__(root, transform, target_transform, loader, is_valid_file, allow_empty)
        self._listing = None

    def find_classes(self, directory: object) -> tuple[list[str], dict[str, int]]:
        if self._listing is None:
            return super().find_classes(directory)  # type: ignore[no-any-return]
        if not (classes := sorted(self._listing)):
            raise FileNotFoundError(
                f"{directory}: no key has this prefix, then a class's name and a slash"
            )
        return classes, {name: target for target, name in enumerate(classes)}

    def make_dataset(
        self,
        directory: object,
        class_to_idx: dict[str, int],
        extensions: tuple[str, ...] | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> list[tuple[str, int]]:
        if self._listing is None:
            arguments = directory, class_to_idx, extensions, is_valid_file, allow_empty
            return folder.make_dataset(*arguments)  # type: ignore[no-any-return]
        is_valid = is_valid_file or (lambda url: folder.has_file_allowed_extension(url, extensions))
        samples = []
        for name in sorted(class_to_idx):
            urls = list(filter(is_valid, self._listing.get(name, ())))
            if not urls and not allow_empty:
                raise FileNotFoundError(f"{directory}: the class {name} has no image file")
            samples += [(url, class_to_idx[name]) for url in urls]
        return samples


def _list_bucket(root: str, storage: Storage) -> dict[str, list[str]]:
    connection = storage._connection_for(root)
    connection.attend()
    listing = _core.S3Listing(connection.core, root)
    with progress_bar(f"Listing {describe_location(root)}", "class") as bar:
        is_done = False
        while not is_done:
            is_done = listing.advance(PATIENCE_SECONDS)
            connection.attend()
            done, bar.total, files = listing.progress()
            bar.set_postfix_str(f"{files:,} files", refresh=False)
            bar.update(done - bar.n)
    if listing.problem is not None:
        raise error_of(listing.problem, root)
    return listing.folders()


class ImageList(_Prefetching):
    """Sample `i` is the image at `paths[i]`, as RGB, and `targets[i]`, which is `i` by default.

    Each path may be a local one, or an http(s) or s3 URL.
    """

    def __init__(
        self,
        paths: Iterable[str | os.PathLike[str]],
        targets: Iterable[Any] | None = None,
        transform: Transform = None,
        target_transform: Transform = None,
        *,
        storage: Storage | None = None,
    ) -> None:
        datasets.VisionDataset.__init__(self, None, None, transform, target_transform)
        if isinstance(paths, str | bytes):
            raise TypeError("paths should be a list of paths or URLs, but is a single one")
        locations = [_as_location(at, path) for at, path in enumerate(paths)]
        self.targets = list(range(len(locations)) if targets is None else targets)
        if len(self.targets) != len(locations):
            raise ValueError(f"there are {len(locations)} paths, but {len(self.targets)} targets")
        self.samples = list(zip(locations, self.targets, strict=True))
        self.loader = Opener(checked_storage(storage))


def _as_location(at: int, path: FilePath) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"paths[{at}] should be a path or a URL, but is {path!r}")
    return str(os.fsdecode(path))
