"""An exception from a signal handler reaches the trainer, whatever and wherever it is."""

import functools
import itertools
import os
import signal
import sys
import threading

import pytest
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

import ringloader
from delivered import Opaque, collate, table
from parity import compare, drain, training_chain
from ringloader import DataLoader
from ringloader._compat.fallbacks import is_interruption
from ringloader._native import fallback_threads

PACKAGE = os.path.dirname(ringloader.__file__)


class AnyKind(OSError, RuntimeError, ValueError):
    pass


def fail(*_):
    raise AnyKind


def fail_and_forget(number, frame):
    del number, frame
    raise AnyKind


def fail_once(number, frame):
    signal.signal(number, signal.SIG_IGN)
    raise AnyKind


@pytest.mark.parametrize("handler", [functools.partial(fail, 1), fail_and_forget, fail_once])
def test_a_handlers_exception_is_told_from_others(handler):
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(AnyKind) as interruption:
            signal.raise_signal(signal.SIGUSR1)
        with pytest.raises(AnyKind) as failure:
            fail()
        assert (is_interruption(interruption.value), is_interruption(failure.value)) == (
            True,
            False,
        )
    finally:
        signal.signal(signal.SIGUSR1, before)


def interrupt_at(line, action):
    """Whether it had that many new lines of ours. A trace function is called as a handler is."""
    seen = set()

    def trace(frame, event, _):
        if frame.f_code.co_filename.startswith(PACKAGE):
            if event == "line" and not frame.f_code.co_flags & 0x20:  # A generator may be closing.
                seen.add((frame.f_code, frame.f_lineno))
                if len(seen) == line:
                    raise AnyKind
            return trace

    try:
        sys.settrace(trace)
        action()
    except AnyKind:
        return True
    finally:
        sys.settrace(None)
    assert len(seen) < line, "the exception was swallowed"
    return False


def few(photos):
    return data.Subset(ImageFolder(photos, training_chain()), range(4))


LOADERS = {
    "tensors": lambda photos: DataLoader(table(4), 2, shuffle=True),
    "tensors ahead": lambda photos: DataLoader(table(16), 8, num_workers=1),
    "lists": lambda photos: DataLoader(list(table(4)), 2, num_workers=1),
    "files": lambda photos: DataLoader(few(photos), 2),
    "files ahead": lambda photos: DataLoader(few(photos), 2, num_workers=1),
    "skipping": lambda photos: DataLoader(Opaque(table(4)), 2, on_error="skip"),
}


@pytest.mark.parametrize("name", LOADERS)
def test_no_line_of_an_epoch_swallows_it(name, photos):
    loader = LOADERS[name](photos)
    list(loader)
    lines = itertools.takewhile(lambda n: interrupt_at(n, lambda: list(loader)), itertools.count(1))
    assert len(list(lines)) > 100


def test_planning_does_not_swallow_it(photos):
    dataset = few(photos)
    DataLoader(dataset).explain()
    stride = itertools.count(1, 13)
    lines = itertools.takewhile(lambda n: interrupt_at(n, DataLoader(dataset).explain), stride)
    assert len(list(lines)) > 30


@pytest.mark.parametrize("collate_fn", [None, collate])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_state_saved_after_it_still_owes_the_batch(photos, tmp_path, collate_fn, workers):
    """The second file is a pipe, so the loader is waiting when the signal comes."""
    dataset = ImageFolder(photos, training_chain())
    good = dataset.samples[:3]
    os.mkfifo(pipe := tmp_path / "pipe.jpg")
    dataset.samples = [good[0], (str(pipe), 0), good[2]]
    options = {"num_workers": workers, "collate_fn": collate_fn}
    loader = DataLoader(dataset, on_error="skip", **options)
    batches = iter(loader)
    next(batches)
    before = signal.signal(signal.SIGVTALRM, fail)
    thread = threading.get_ident()
    threading.Timer(0.3, signal.pthread_kill, (thread, signal.SIGVTALRM)).start()
    with pytest.raises(AnyKind):
        next(batches)
    signal.signal(signal.SIGVTALRM, before)
    state = loader.state_dict()
    os.close(os.open(pipe, os.O_RDWR))
    dataset.samples = good
    resumed = DataLoader(dataset, **options)
    resumed.load_state_dict(state)
    assert len(list(resumed)) == 2


@pytest.mark.parametrize("error", [ZeroDivisionError, SystemExit])
def test_an_exception_in_a_question_to_torch_ends_in_stocks_batch(photos, monkeypatch, error):
    def ask_torch(*_):
        raise error

    monkeypatch.setattr(fallback_threads, "ask_torch", ask_torch)
    steps = [v1.CenterCrop(20), v1.RandomApply([v1.GaussianBlur(5)]), v1.ToTensor()]
    dataset = ImageFolder(photos, v1.Compose(steps))
    loader, _ = compare(dataset, drain, num_workers=2, timeout=60, is_partly_native=True)
    assert loader.stats().native_batches < loader.stats().batches
