"""Datasets of point clouds."""

import os

import numpy as np
import torch

from .cases import FILES, WORDS, N, Sized, case


@case("points: text files resampled", 32)
class TextClouds(Sized):
    """Modelled on fxia22/pointnet.pytorch."""

    def __init__(self, rng, folder):
        for k, n in enumerate(rng.integers(2000, 3000, 8)):
            np.savetxt(folder / f"{k}.xyz", rng.random((n, 3)), "%.5f")
            np.savetxt(folder / f"{k}.part", rng.integers(1, 5, n), "%d")
        files = [(WORDS[k], f"{folder}/{k}.xyz", f"{folder}/{k}.part") for k in range(8)]
        self.files, self.classes = files * (N // 8), {word: k for k, word in enumerate(WORDS)}
        self.kept, self.whole = 2500, False

    def __getitem__(self, i):
        entry = self.files[i]
        xyz, parts = np.loadtxt(entry[1]).astype(np.float32), np.loadtxt(entry[2]).astype(np.int64)
        picks = np.random.choice(len(parts), self.kept, replace=True)
        xyz, parts = torch.from_numpy(xyz[picks, :]), torch.from_numpy(parts[picks])
        kind = torch.from_numpy(np.array([self.classes[entry[0]]]).astype(np.int64))
        return (xyz, kind) if self.whole else (xyz, parts)


def stretch(xyz):
    scale = np.random.uniform(low=2 / 3, high=1.5, size=[3])
    shift = np.random.uniform(low=-0.2, high=0.2, size=[3])
    return np.add(np.multiply(xyz, scale), shift).astype("float32")


@case("points: stretched and shuffled", 32)
class Shapes(Sized):
    """Modelled on WangYueFt/dgcnn."""

    def __init__(self, rng, folder):
        self.clouds, self.kinds = rng.random((N, 2048, 3), np.float32), rng.integers(0, 40, (N, 1))
        self.kept, self.stage = 1024, "train"

    def __getitem__(self, i):
        xyz = self.clouds[i][: self.kept]
        if self.stage == "train":
            xyz = stretch(xyz)
            np.random.shuffle(xyz)
        return xyz, self.kinds[i]


@case("points: dropout written into the stored cloud", 32)
class DroppedPoints(Shapes):
    """Modelled on Strawberry-Eat-Mango/PCT_Pytorch, which also changes its own storage."""

    def __getitem__(self, i):
        xyz = self.clouds[i][: self.kept]
        if self.stage == "train":
            share = np.random.random() * 0.875
            lost = np.where(np.random.random(xyz.shape[0]) <= share)[0]
            if len(lost) > 0:
                xyz[lost, :] = xyz[0, :]
            xyz = stretch(xyz)
            np.random.shuffle(xyz)
        return xyz, self.kinds[i]


@case("points: turned about one axis", 24)
class TurnedShapes(Shapes):
    """Modelled on an early ModelNet dataset of yanx27/Pointnet_Pointnet2_pytorch."""

    degrees = (0, 360)

    def __getitem__(self, i):
        if self.degrees is None:
            return self.clouds[i], self.kinds[i]
        turn = np.random.randint(self.degrees[0], self.degrees[1]) * np.pi / 180
        c, s = np.cos(turn), np.sin(turn)
        return np.dot(self.clouds[i], np.array([[c, 0, s], [0, 1, 0], [-s, 0, c]])), self.kinds[i]


@case("points: pairs under a random rigid motion", 32)
class MovedPairs(Shapes):
    """Modelled on WangYueFt/dcp."""

    def __getitem__(self, i):
        from scipy.spatial.transform import Rotation

        if self.stage != "train":
            np.random.seed(i)
        a, b, c = (np.random.uniform() * np.pi / 4 for _ in range(3))
        roll = np.array([[1, 0, 0], [0, np.cos(a), -np.sin(a)], [0, np.sin(a), np.cos(a)]])
        pitch = np.array([[np.cos(b), 0, np.sin(b)], [0, 1, 0], [-np.sin(b), 0, np.cos(b)]])
        yaw = np.array([[np.cos(c), -np.sin(c), 0], [np.sin(c), np.cos(c), 0], [0, 0, 1]])
        turn, angles = roll.dot(pitch).dot(yaw), np.asarray([c, b, a])
        shift = np.array([np.random.uniform(-0.5, 0.5) for _ in range(3)])
        here = self.clouds[i][: self.kept]
        there = Rotation.from_euler("zyx", [c, b, a]).apply(here).T + np.expand_dims(shift, axis=1)
        here, there = np.random.permutation(here).T, np.random.permutation(there.T).T
        fields = here, there, turn, shift, turn.T, -turn.dot(shift), angles, -angles[::-1]
        return tuple(field.astype("float32") for field in fields)


@case("points: .npy scaled to the unit sphere", 48)
class UnitClouds(Sized):
    """Modelled on the ShapeNet-55 dataset of yuxumin/PoinTr."""

    def __init__(self, rng, folder):
        for k in range(FILES):
            np.save(folder / f"{k}.npy", rng.random((8192, 3)))
        shapes = [{"kind": WORDS[k], "id": str(k), "file": f"{k}.npy"} for k in range(FILES)]
        self.root, self.shapes = str(folder), [shapes[i % FILES] for i in range(N)]

    def __getitem__(self, i):
        shape = self.shapes[i]
        xyz = np.load(os.path.join(self.root, shape["file"])).astype(np.float32)
        xyz = xyz - np.mean(xyz, axis=0)
        xyz = xyz / np.max(np.sqrt(np.sum(xyz**2, axis=1)))
        return shape["kind"], shape["id"], torch.from_numpy(xyz).float()


def rooms(rng):
    scale = [4, 4, 3, 255, 255, 255, 13]  # Position, colour, class.
    return [rng.random((n, 7)) * scale for n in rng.integers(15000, 30000, 8)]


@case("points: block of a room, retried until dense", 16)
class RoomBlocks(Sized):
    """Modelled on the S3DIS dataset of yanx27/Pointnet_Pointnet2_pytorch."""

    def __init__(self, rng, folder):
        scans = rooms(rng) * (N // 8)
        self.points, self.classes = [s[:, :6] for s in scans], [s[:, 6] for s in scans]
        self.weights, self.half, self.kept = rng.random(13), 0.75, 4096

    def __getitem__(self, i):
        room, classes = self.points[i], self.classes[i].astype(np.int32)
        room[:, 3:] = 2 * room[:, 3:] / 255.0 - 1  # The original also rescales its storage.
        xyz = room[:, 0:3]
        floor, ceiling = np.min(xyz, axis=0), np.max(xyz, axis=0)
        for _ in range(10):
            middle = room[np.random.choice(len(classes), 1)[0], 0:3]
            reach = [self.half, self.half, 1.5]
            lo, hi = middle - reach, middle + reach
            lo[2], hi[2] = floor[2], ceiling[2]
            inside = np.sum((xyz >= lo) * (xyz <= hi), axis=1) == 3
            block, block_classes = room[inside, :], classes[inside]
            if len(block_classes) == 0:
                continue
            cells = np.ceil((block[:, 0:3] - lo) / (hi - lo) * [31.0, 31.0, 62.0])
            filled = np.unique((cells[:, 0] * 31 + cells[:, 1]) * 62 + cells[:, 2])
            if len(filled) >= 0.02 * 31 * 31 * 62:
                break
        picks = np.random.choice(len(block_classes), self.kept, replace=True)
        return block[picks, :], block_classes[picks], self.weights[block_classes[picks]]


def join_clouds(rows):
    xyz, colours, classes = list(zip(*rows, strict=False))
    ends, total = [], 0
    for cloud in xyz:
        total += cloud.shape[0]
        ends.append(total)
    return torch.cat(xyz), torch.cat(colours), torch.cat(classes), torch.IntTensor(ends)


def one_per_voxel(xyz, side):
    cells = np.floor(xyz / side).astype(np.uint64)
    keys = np.ones(len(cells), dtype=np.uint64)
    for axis in range(cells.shape[1]):
        keys = np.bitwise_xor(keys * np.uint64(1000003), cells[:, axis])
    order = np.argsort(keys)
    _, sizes = np.unique(keys[order], return_counts=True)
    firsts = np.cumsum(np.insert(sizes, 0, 0)[:-1])
    return order[firsts + np.random.randint(0, sizes.max(), sizes.size) % sizes]


@case("points: voxelised rooms joined with offsets", 16, join_clouds)
class VoxelRooms(Sized):
    """Modelled on POSTECH-CVLab/point-transformer (a memory map stands in for SharedArray)."""

    def __init__(self, rng, folder):
        self.paths, self.side, self.most = [f"{folder}/{k}.npy" for k in range(8)], 0.1, 16000
        for path, scan in zip(self.paths, rooms(rng), strict=True):
            np.save(path, scan)

    def __getitem__(self, i):
        scan = np.load(self.paths[i % len(self.paths)], mmap_mode="r").copy()
        xyz, colours, classes = scan[:, 0:3], scan[:, 3:6], scan[:, 6]
        xyz -= np.min(xyz, 0)
        picks = one_per_voxel(xyz, self.side)
        xyz, colours, classes = xyz[picks], colours[picks], classes[picks]
        if classes.shape[0] > self.most:
            middle = xyz[np.random.randint(classes.shape[0])]
            picks = np.argsort(np.sum(np.square(xyz - middle), 1))[: self.most]
            xyz, colours, classes = xyz[picks], colours[picks], classes[picks]
        picks = np.arange(xyz.shape[0])
        np.random.shuffle(picks)
        xyz, colours, classes = xyz[picks], colours[picks], classes[picks]
        xyz -= np.min(xyz, 0)
        return torch.FloatTensor(xyz), torch.FloatTensor(colours) / 255.0, torch.LongTensor(classes)
