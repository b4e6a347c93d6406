"""Datasets of tables."""

import numpy as np
import torch

from .cases import WORDS, N, Sized, case, floats


@case("tabular: rows of arrays", 1024)
class ArrayRows(Sized):
    """Modelled on dreamquark-ai/tabnet; also pytorch-fm's MovieLens, yashu-seth/pytorch-tabular."""

    count = 2 * N

    def __init__(self, rng, folder):
        self.table, self.classes = floats(rng, 2 * N, 54), rng.integers(0, 7, 2 * N)

    def __getitem__(self, i):
        return self.table[i], self.classes[i]


@case("tabular: rows of a CSR matrix", 1024)
class SparseRows(Sized):
    """Modelled on the sparse dataset of dreamquark-ai/tabnet."""

    def __init__(self, rng, folder):
        from scipy.sparse import csr_matrix

        self.table = csr_matrix(floats(rng, N, 500) * (rng.random((N, 500)) < 0.03))
        self.classes = rng.integers(0, 2, N)

    def __getitem__(self, i):
        return torch.from_numpy(self.table[i].toarray()[0]).float(), self.classes[i]


@case("tabular: dict with an empty placeholder", 64)
class OptionalColumns(Sized):
    """Modelled on manujosephv/pytorch_tabular, for a table without categories."""

    def __init__(self, rng, folder):
        self.number_names, self.code_names = WORDS[:30], []
        self.numbers, self.codes, self.wanted = floats(rng, 30, N).T, None, floats(rng, N, 1)

    def __getitem__(self, i):
        return {
            "wanted": self.wanted[i],
            "numbers": self.numbers[i] if self.number_names else torch.Tensor(),
            "codes": self.codes[i] if self.code_names else torch.Tensor(),
        }


@case("tabular: class token concatenated, with masks", 256)
class TokenRows(Sized):
    """Modelled on somepago/saint."""

    def __init__(self, rng, folder):
        self.codes, self.codes_known = rng.integers(0, 20, (N, 9)), rng.integers(0, 2, (N, 9))
        self.numbers, self.numbers_known = floats(rng, N, 7), rng.integers(0, 2, (N, 7))
        self.token, self.token_known = np.zeros((N, 1), int), np.ones((N, 1), int)
        self.wanted = rng.integers(0, 2, (N, 1))

    def __getitem__(self, i):
        codes = np.concatenate((self.token[i], self.codes[i]))
        known = np.concatenate((self.token_known[i], self.codes_known[i]))
        return codes, self.numbers[i], self.wanted[i], known, self.numbers_known[i]


class Bag(dict):
    """A dict whose keys are attributes too, as sklearn's Bunch."""

    def __setattr__(self, name, value):
        self[name] = value

    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]


@case("tabular: optional parts set on a dict subclass", 32)
class WideAndDeep(Sized):
    """Modelled on jrzaurin/pytorch-widedeep."""

    def __init__(self, rng, folder):
        self.crossed, self.dense = rng.integers(0, 800, (N, 8)), rng.random((N, 13))
        self.words, self.wanted = None, rng.integers(0, 2, N)

    def __getitem__(self, i):
        parts = Bag()
        if self.crossed is not None:
            parts.crossed = self.crossed[i]
        if self.dense is not None:
            parts.dense = self.dense[i]
        if self.words is not None:
            parts.words = self.words[i]
        return parts if self.wanted is None else (parts, self.wanted[i])


@case("tabular: dict of torch.tensor rows", 128)
class CastRows:
    """Modelled on the notebooks of Kaggle's MoA competition, with no base class as there."""

    def __init__(self, rng, folder):
        self.genes, self.effects = rng.random((N, 875)), rng.integers(0, 2, (N, 206))

    def __len__(self):
        return self.genes.shape[0]

    def __getitem__(self, i):
        return {
            "genes": torch.tensor(self.genes[i, :], dtype=torch.float),
            "effects": torch.tensor(self.effects[i, :], dtype=torch.float),
        }


@case("tabular: frame rows by .iloc", 64)
class FrameRows(Sized):
    """Modelled on the DataFrame datasets of small projects and Stack Overflow answers."""

    def __init__(self, rng, folder):
        import pandas as pd

        self.frame = pd.DataFrame(rng.random((N, 30)), columns=WORDS[:30])
        self.classes, self.transform = pd.Series(rng.integers(0, 2, N)), None

    def __getitem__(self, i):
        if torch.is_tensor(i):
            i = i.tolist()
        row = torch.tensor(self.frame.iloc[i].values, dtype=torch.float32)
        if self.transform:
            row = self.transform(row)
        return row, torch.tensor(self.classes.iloc[i], dtype=torch.long)
