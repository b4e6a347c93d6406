"""Datasets of time series."""

import random
from types import SimpleNamespace

import numpy as np
import torch

from .cases import WORDS, N, Sized, case, floats


@case("forecasting: windows with time marks", 32)
class MarkedWindows(Sized):
    """Modelled on zhouhaoyi/Informer2020, the same as in Time-Series-Library."""

    def __init__(self, rng, folder):
        self.past, self.overlap, self.ahead = 96, 48, 96
        self.series = np.asfortranarray(rng.standard_normal((N + 191, 7)))  # As pandas gives it.
        self.marks = rng.random((4, N + 191)).T

    def __getitem__(self, start):
        now = start + self.past
        lo, hi = now - self.overlap, now + self.ahead
        return self.series[start:now], self.series[lo:hi], self.marks[start:now], self.marks[lo:hi]


def float_tensors(*arrays):
    return tuple(torch.from_numpy(array).float() for array in arrays)


@case("forecasting: windows converted by a helper", 64)
class TensorWindows(MarkedWindows):
    """Modelled on yuqinie98/PatchTST, self-supervised."""

    with_marks = False

    def __getitem__(self, start):
        now = start + self.past
        lo, hi = now - self.overlap, now + self.ahead
        before, after = self.series[start:now], self.series[lo:hi]
        marks_before, marks_after = self.marks[start:now], self.marks[lo:hi]
        if self.with_marks:
            return float_tensors(before, after, marks_before, marks_after)
        return float_tensors(before, after)


@case("forecasting: one channel per sample", 24)
class ChannelWindows(MarkedWindows):
    """Modelled on KimMeen/Time-LLM."""

    starts, count = 400, 400 * 7

    def __getitem__(self, i):
        channel, start = i // self.starts, i % self.starts
        now = start + self.past
        lo, hi = now - self.overlap, now + self.ahead
        before = self.series[start:now, channel : channel + 1]
        after = self.series[lo:hi, channel : channel + 1]
        return before, after, self.marks[start:now], self.marks[lo:hi]


@case("forecasting: random cut of a ragged series", 16)
class RandomCuts(Sized):
    """Modelled on the M4 dataset of thuml/Time-Series-Library."""

    def __init__(self, rng, folder):
        self.series = [rng.random(n) for n in rng.integers(46, 400, N)]
        self.past, self.overlap, self.ahead, self.reach = 36, 18, 18, 27

    def __getitem__(self, i):
        values = self.series[i]
        now = np.random.randint(low=max(1, len(values) - self.reach), high=len(values), size=1)[0]
        head = values[max(0, now - self.past) : now]
        before, before_known = np.zeros((self.past, 1)), np.zeros((self.past, 1))
        before[-len(head) :, 0] = head
        before_known[-len(head) :, 0] = 1.0
        tail = values[now - self.overlap : min(len(values), now + self.ahead)]
        span = self.overlap + self.ahead
        after, after_known = np.zeros((span, 1)), np.zeros((span, 1))
        after[: len(tail), 0] = tail
        after_known[: len(tail), 0] = 1.0
        return before, after, before_known, after_known


def pad_steps(rows, width=None):
    series, classes = zip(*rows, strict=False)
    steps = [one.shape[0] for one in series]
    if width is None:
        width = max(steps)
    block = torch.zeros(len(rows), width, series[0].shape[-1])
    for k in range(len(rows)):
        kept = min(steps[k], width)
        block[k, :kept, :] = series[k][:kept, :]
    steps = torch.tensor(steps, dtype=torch.int16)
    places = torch.arange(0, width, device=steps.device).type_as(steps).repeat(steps.numel(), 1)
    return block, torch.stack(classes, dim=0), places.lt(steps.unsqueeze(1))


@case("forecasting: groups of a frame by .loc", 16, lambda rows: pad_steps(rows, width=29))
class FrameGroups(Sized):
    """Modelled on the UEA dataset of thuml/Time-Series-Library."""

    def __init__(self, rng, folder):
        import pandas as pd

        owners = np.repeat(np.arange(N), rng.integers(7, 30, N))
        self.readings = pd.DataFrame(rng.random((len(owners), 12)), index=owners)
        self.classes = pd.DataFrame(rng.integers(0, 9, N, dtype=np.int8))
        self.keys, self.source = self.readings.index.unique(), "vowels"

    def centre(self, values):
        if self.source.count("ethanol") > 0:
            values = values - values.mean(0, keepdim=True)
            values /= torch.sqrt(torch.var(values, dim=1, keepdim=True, unbiased=False) + 1e-5)
        return values

    def __getitem__(self, i):
        values = torch.from_numpy(self.readings.loc[self.keys[i]].values)
        return self.centre(values), torch.from_numpy(self.classes.loc[self.keys[i]].values)


@case("forecasting: strided windows through np.float32", 256)
class SensorWindows(Sized):
    """Modelled on thuml/Anomaly-Transformer."""

    def __init__(self, rng, folder):
        self.stage, self.stride, self.span = "train", 1, 100
        self.normal, self.faulty = rng.random((N + 99, 25)), rng.random((N + 99, 25))
        self.faults = rng.random((N + 99, 1)).round()

    def __getitem__(self, i):
        i = i * self.stride
        end = i + self.span
        if self.stage == "train":
            return np.float32(self.normal[i:end]), np.float32(self.faults[0 : self.span])
        return np.float32(self.faulty[i:end]), np.float32(self.faults[i:end])


@case("forecasting: ready windows with an id inside", 64)
class ReadyWindows(Sized):
    """Modelled on zhykoties/TimeSeries (DeepAR)."""

    def __init__(self, rng, folder):
        self.windows, self.wanted = floats(rng, N, 192, 6), floats(rng, N, 192)
        self.windows[:, :, -1] = rng.integers(0, 370, (N, 1))

    def __getitem__(self, i):
        return self.windows[i, :, :-1], int(self.windows[i, 0, -1]), self.wanted[i]


@case("forecasting: normalised frame windows from an own Random", 50)
class PriceWindows(Sized):
    """Modelled on shiyu-coder/Kronos."""

    def __init__(self, rng, folder):
        import pandas as pd

        self.prices, self.times = [f"p{k}" for k in range(6)], [f"t{k}" for k in range(5)]
        names = self.prices + self.times
        self.frames = {s: pd.DataFrame(rng.random((400, 11)), columns=names) for s in WORDS[:20]}
        self.places = [(stock, start) for stock in self.frames for start in range(300)]
        self.dice, self.span, self.options = random.Random(0), 101, SimpleNamespace(bound=5.0)

    def __getitem__(self, _):
        stock, start = self.places[self.dice.randint(0, len(self.places) - 1)]
        rows = self.frames[stock].iloc[start : start + self.span]
        prices = rows[self.prices].values.astype(np.float32)
        times = rows[self.times].values.astype(np.float32)
        prices = (prices - np.mean(prices, axis=0)) / (np.std(prices, axis=0) + 1e-5)
        prices = np.clip(prices, -self.options.bound, self.options.bound)
        return torch.from_numpy(prices), torch.from_numpy(times)
