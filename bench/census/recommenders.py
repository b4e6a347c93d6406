"""Datasets of recommenders."""

import random
import sqlite3
import struct
from types import SimpleNamespace

import numpy as np
import torch

from .cases import WORDS, N, Sized, case, floats, id_lists


@case("recommender: Python ints from nested lists", 256)
class PairLists(Sized):
    """Modelled on guoyang9/NCF, which calls resample() before each epoch."""

    def __init__(self, rng, folder):
        self.liked, self.training = rng.integers(0, 3700, (N // 4, 2)).tolist(), True
        self.resample(rng)

    def resample(self, rng):
        others = [[user, int(rng.integers(3700))] for user, _ in self.liked for _ in range(3)]
        self.mixed, self.clicks = self.liked + others, [1] * len(self.liked) + [0] * len(others)

    def __getitem__(self, i):
        pairs = self.mixed if self.training else self.liked
        return pairs[i][0], pairs[i][1], self.clicks[i]


@case("recommender: scalars of three tensors", 1024)
class Triples(Sized):
    """Modelled on yihong-chen/neural-collaborative-filtering."""

    count = 2 * N

    def __init__(self, rng, folder):
        self.who, self.what = (torch.from_numpy(rng.integers(0, 3700, 2 * N)) for _ in range(2))
        self.score = torch.from_numpy(floats(rng, 2 * N))

    def __getitem__(self, i):
        return self.who[i], self.what[i], self.score[i]


@case("recommender: packed rows in a key-value store", 2048)
class StoredRows(Sized):
    """Modelled on the Criteo dataset of rixwew/pytorch-fm (sqlite3 stands in for lmdb)."""

    count = 2 * N

    def __init__(self, rng, folder):
        rows = rng.integers(0, 10000, (2 * N, 40), dtype=np.uint32)
        self.store = sqlite3.connect(":memory:", check_same_thread=False)
        with self.store as db:
            db.execute("create table t (k blob primary key, v blob)")
            packed = [(struct.pack(">I", i), row.tobytes()) for i, row in enumerate(rows)]
            db.executemany("insert into t values (?, ?)", packed)

    def __getitem__(self, i):
        with self.store as db:
            raw = db.execute("select v from t where k = ?", (struct.pack(">I", i),)).fetchone()[0]
            row = np.frombuffer(raw, dtype=np.uint32).astype(dtype=np.int64)
        return row[1:], row[0]


@case("recommender: histories masked item by item", 128)
class MaskedHistories(Sized):
    """Modelled on jaywonchung/BERT4Rec-VAE-Pytorch."""

    def __init__(self, rng, folder):
        self.history = dict(enumerate(id_lists(rng, 18, 200, 3700)))
        self.people, self.dice = sorted(self.history), random.Random(0)
        self.width, self.rate, self.top = 100, 0.15, 3700

    def __getitem__(self, i):
        shown, truth = [], []
        for film in self.history[self.people[i]]:
            roll = self.dice.random()
            truth.append(film if roll < self.rate else 0)
            if roll / self.rate < 0.8:
                shown.append(self.top + 1)
            elif roll / self.rate < 0.9:
                shown.append(self.dice.randint(1, self.top))
            else:
                shown.append(film)
        shown, truth = shown[-self.width :], truth[-self.width :]
        filler = [0] * (self.width - len(shown))
        return torch.LongTensor(filler + shown), torch.LongTensor(filler + truth)


def unseen(seen, top):
    pick = random.randint(1, top - 1)
    while pick in seen:
        pick = random.randint(1, top - 1)
    return pick


@case("recommender: histories with rejected negatives", 256)
class NextItems(Sized):
    """Modelled on the SASRec dataset of S3-Rec and its descendants."""

    def __init__(self, rng, folder):
        self.histories, self.stage, self.width = id_lists(rng, 5, 70, 12000), "train", 50
        self.options = SimpleNamespace(top=12000)

    def __getitem__(self, person):
        assert self.stage in {"train", "test"}
        bought = self.histories[person]
        if self.stage == "train":
            given, right, held = bought[:-3], bought[1:-2], [0]
        else:
            given, right, held = bought[:-1], bought[1:], [bought[-1]]
        seen, wrong = set(bought), []
        for _ in given:
            wrong.append(unseen(seen, self.options.top))
        filler = [0] * (self.width - len(given))
        given = (filler + given)[-self.width :]
        right = (filler + right)[-self.width :]
        wrong = (filler + wrong)[-self.width :]
        assert len(given) == self.width
        return tuple(torch.tensor(x, dtype=torch.long) for x in (person, given, right, wrong, held))


def embedding_bags(rows):
    columns = list(zip(*rows, strict=False))
    counts = torch.log(torch.tensor(columns[0], dtype=torch.float) + 1)
    codes = torch.tensor(columns[1], dtype=torch.long)
    clicks = torch.tensor(columns[2], dtype=torch.float32).view(-1, 1)
    starts = torch.stack([torch.tensor(range(codes.shape[0])) for _ in range(codes.shape[1])])
    return counts, starts, torch.stack([codes[:, k] for k in range(codes.shape[1])]), clicks


@case("recommender: lists of rows transposed in collate", 128, embedding_bags)
class ClickLog(Sized):
    """Modelled on facebookresearch/dlrm."""

    def __init__(self, rng, folder):
        self.counts = list(rng.integers(0, 500, (N, 13), dtype=np.int32))
        self.codes = list(rng.integers(0, 10**7, (N, 26)).astype(np.float64))
        self.clicks, self.buckets = list(rng.integers(0, 2, N, dtype=np.int32)), 10**6

    def __getitem__(self, i):
        if isinstance(i, slice):
            return [self[k] for k in range(*i.indices(len(self)))]
        if self.buckets > 0:
            return self.counts[i], self.codes[i] % self.buckets, self.clicks[i]
        return self.counts[i], self.codes[i], self.clicks[i]


@case("recommender: dict of feature columns", 1024)
class FeatureColumns(Sized):
    """Modelled on datawhalechina/torch-rechub."""

    def __init__(self, rng, folder):
        self.columns = {name: rng.integers(0, 1000, N) for name in WORDS[:26]}
        self.columns |= {name: rng.random(N) for name in WORDS[26:39]}
        self.columns["history"], self.clicks = rng.integers(0, 999, (N, 50)), rng.integers(0, 2, N)

    def __getitem__(self, i):
        return {name: column[i] for name, column in self.columns.items()}, self.clicks[i]
