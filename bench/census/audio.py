"""Datasets of sound."""

import bisect
import math
import os
import random
import re
import wave

import numpy as np
import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence

from .cases import CODES, FILES, WORDS, N, Sized, case, floats, sentences


def wav_files(rng, folder, shortest, longest, rate=22050, name="{k}.wav"):
    paths = [folder / name.format(k=k, word=WORDS[k % 12]) for k in range(FILES)]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        with wave.open(str(path), "wb") as out:
            out.setparams((1, 2, rate, 0, "NONE", ""))
            out.writeframes(rng.integers(-9000, 9000, rng.integers(shortest, longest), np.int16))
    return [str(paths[i % FILES]) for i in range(N)]


def read_wav(path):
    """Stands in for scipy.io.wavfile.read and torchaudio.load."""
    with wave.open(path) as source:
        return np.frombuffer(source.readframes(source.getnframes()), "<i2"), source.getframerate()


WINDOWS = {}


def magnitudes(sound):
    if torch.min(sound) < -1.0 or torch.max(sound) > 1.0:
        print("the sound clips")
    key = str(sound.device)
    if key not in WINDOWS:
        WINDOWS[key] = torch.hann_window(1024).to(sound.device)
    sound = F.pad(sound.unsqueeze(1), (384, 384), mode="reflect").squeeze(1)
    bins = torch.stft(sound, 1024, 256, window=WINDOWS[key], center=False, return_complex=True)
    return torch.sqrt(torch.view_as_real(bins).pow(2).sum(-1) + 1e-9)


def log_mel(bank, sound):
    return torch.log(torch.clamp(torch.matmul(bank, magnitudes(sound)), min=1e-5))


def letter_ids(text):
    text = re.sub(r"\s+", " ", text.lower())
    return [CODES[letter] for letter in text if letter in CODES]


@case("audio: random segment and its mel spectrograms", 16)
class VocoderSegments(Sized):
    """Modelled on jik876/hifi-gan."""

    def __init__(self, rng, folder):
        self.paths, self.rate, self.span = wav_files(rng, folder, 6000, 150000), 22050, 8192
        self.bank, self.loss_bank = torch.from_numpy(floats(rng, 2, 80, 513)).abs()
        self.last, self.uses_left, self.reuses = None, 0, 0

    def __getitem__(self, i):
        path = self.paths[i]
        if self.uses_left == 0:
            sound, rate = read_wav(path)
            if rate != self.rate:
                raise ValueError(f"{path} is sampled at {rate} Hz")
            sound = sound / 32768.0
            self.last, self.uses_left = sound / np.max(np.abs(sound)) * 0.95, self.reuses
        else:
            self.uses_left -= 1
        sound = torch.FloatTensor(self.last).unsqueeze(0)
        if sound.size(1) >= self.span:
            start = random.randint(0, sound.size(1) - self.span)
            sound = sound[:, start : start + self.span]
        else:
            sound = F.pad(sound, (0, self.span - sound.size(1)), "constant")
        mel, loss_mel = log_mel(self.bank, sound), log_mel(self.loss_bank, sound)
        return mel.squeeze(), sound.squeeze(0), path, loss_mel.squeeze()


class SortAndGate:
    def __init__(self, multiple):
        self.multiple = multiple

    def __call__(self, rows):
        sizes = torch.LongTensor([len(row[0]) for row in rows])
        sizes, order = torch.sort(sizes, dim=0, descending=True)
        width = max([row[1].size(1) for row in rows]) + 1
        if width % self.multiple != 0:
            width += -width % self.multiple
        texts = torch.LongTensor(len(rows), sizes[0]).zero_()
        mels = torch.FloatTensor(len(rows), rows[0][1].size(0), width).zero_()
        ended, frames = torch.FloatTensor(len(rows), width).zero_(), torch.LongTensor(len(rows))
        for k in range(len(order)):
            text, mel = rows[order[k]]
            texts[k, : text.size(0)] = text
            mels[k, :, : mel.size(1)] = mel
            ended[k, mel.size(1) :] = 1
            frames[k] = mel.size(1)
        return texts, sizes, mels, ended, frames


@case("audio: text and mel, sorted and padded", 64, SortAndGate(2))
class Utterances(Sized):
    """Modelled on NVIDIA/tacotron2 (torch.stft stands in for its STFT module)."""

    def __init__(self, rng, folder):
        paths, texts = wav_files(rng, folder, 25000, 150000), sentences(rng, 5, 25)
        self.lines = [[path, text] for path, text in zip(paths, texts, strict=True)]
        self.bank, self.peak = torch.from_numpy(floats(rng, 80, 513)).abs(), 32768.0

    def sound(self, path):
        return (torch.FloatTensor(read_wav(path)[0].astype(np.float32)) / self.peak).unsqueeze(0)

    def __getitem__(self, i):
        line = self.lines[i]
        mel = torch.squeeze(log_mel(self.bank, self.sound(line[0])), 0)
        return torch.IntTensor(letter_ids(line[1])), mel


def pad_three(rows):
    _, order = torch.sort(torch.LongTensor([row[1].size(1) for row in rows]), descending=True)
    n = len(rows)
    texts = torch.LongTensor(n, max([len(row[0]) for row in rows])).zero_()
    bins = torch.FloatTensor(n, rows[0][1].size(0), max([row[1].size(1) for row in rows])).zero_()
    sounds = torch.FloatTensor(n, 1, max([row[2].size(1) for row in rows])).zero_()
    letters, frames, ticks = torch.LongTensor(n), torch.LongTensor(n), torch.LongTensor(n)
    for k in range(len(order)):
        text, spectrum, sound = rows[order[k]]
        texts[k, : text.size(0)], letters[k] = text, text.size(0)
        bins[k, :, : spectrum.size(1)], frames[k] = spectrum, spectrum.size(1)
        sounds[k, :, : sound.size(1)], ticks[k] = sound, sound.size(1)
    return texts, letters, bins, frames, sounds, ticks


@case("audio: spectrograms cached on disk", 64, pad_three)
class CachedSpectra(Utterances):
    """Modelled on jaywalnut310/vits (the rename is added because samples share files here)."""

    def __getitem__(self, i):
        path, text = self.lines[i]
        ids = letter_ids(text)
        spaced = [0] * (2 * len(ids) + 1)
        spaced[1::2] = ids
        sound, kept = self.sound(path), path.replace(".wav", ".pt")
        if os.path.exists(kept):
            spectrum = torch.load(kept)
        else:
            spectrum = torch.squeeze(magnitudes(sound), 0)
            torch.save(spectrum, f"{kept}.{os.getpid()}")
            os.replace(f"{kept}.{os.getpid()}", kept)
        return torch.LongTensor(spaced), spectrum, sound


def crop_aligned(rows, hop=275, frames=9, ticks=1375):
    starts = [np.random.randint(0, row[0].shape[-1] - frames - 4) for row in rows]
    firsts = [(start + 2) * hop for start in starts]
    mels = [row[0][:, starts[k] : starts[k] + frames] for k, row in enumerate(rows)]
    levels = [row[1][firsts[k] : firsts[k] + ticks + 1] for k, row in enumerate(rows)]
    levels = torch.tensor(np.stack(levels).astype(np.int64)).long()
    given = 2 * levels[:, :ticks].float() / 511.0 - 1.0
    return given, levels[:, 1:], torch.tensor(np.stack(mels).astype(np.float32))


@case("audio: .npy pairs cropped in collate", 32, crop_aligned)
class FeatureFiles(Sized):
    """Modelled on fatchord/WaveRNN."""

    def __init__(self, rng, folder):
        self.root, self.names = str(folder), [str(i % FILES) for i in range(N)]
        for k, frames in enumerate(rng.integers(80, 400, FILES)):
            np.save(folder / f"mel{k}.npy", floats(rng, 80, frames))
            np.save(folder / f"levels{k}.npy", rng.integers(0, 512, frames * 275))

    def __getitem__(self, i):
        name = self.names[i]
        return np.load(f"{self.root}/mel{name}.npy"), np.load(f"{self.root}/levels{name}.npy")


def pad_first_axis(arrays):
    width = max(len(array) for array in arrays)
    return np.stack([np.pad(a, [(0, width - len(a))] + [(0, 0)] * (a.ndim - 1)) for a in arrays])


@case("audio: four .npy files, collated into sorted groups", 64)
class ProsodyFiles(Sized):
    """Modelled on ming024/FastSpeech2; collate_fn is a method of the dataset."""

    def __init__(self, rng, folder):
        self.root, self.names = str(folder), [str(i % FILES) for i in range(N)]
        self.texts = sentences(rng, 5, 20)
        for k, frames in enumerate(rng.integers(100, 800, FILES)):
            np.save(folder / f"mel-{k}.npy", floats(rng, frames, 80))
            np.save(folder / f"pitch-{k}.npy", rng.random(frames))
            np.save(folder / f"power-{k}.npy", floats(rng, frames))
            np.save(folder / f"spans-{k}.npy", rng.integers(1, 15, frames // 8))

    def __getitem__(self, i):
        fields = {"text": np.array(letter_ids(self.texts[i]))}
        for kind in ("mel", "pitch", "power", "spans"):
            name = "{}-{}.npy".format(kind, self.names[i])  # noqa: UP032
            fields[kind] = np.load(os.path.join(self.root, name))
        return fields

    def group(self, rows, chosen):
        fields = {name: pad_first_axis([rows[k][name] for k in chosen]) for name in rows[0]}
        fields["frames"] = np.array([])
        for k in chosen:
            fields["frames"] = np.append(fields["frames"], rows[k]["mel"].shape[0])
        places = [np.array([t + 1 for t in range(int(n))]) for n in fields["frames"]]
        fields["places"] = pad_first_axis(places)
        return fields

    def collate(self, rows):
        order = np.argsort(-np.array([row["text"].shape[0] for row in rows]))
        side = int(math.sqrt(len(rows)))
        return [self.group(rows, order[k * side : (k + 1) * side]) for k in range(side)]


@case("audio: windows across the members of an .npz", 16)
class ArchiveWindows(Sized):
    """Modelled on vincentherrmann/pytorch-wavenet."""

    def __init__(self, rng, folder):
        self.archive, self.span, self.ahead = str(folder / "tracks.npz"), 3085, 64
        np.savez(self.archive, *rng.integers(0, 256, (4, 40000), dtype=np.uint8))
        self.firsts = [0, 40000, 80000, 120000, 160000]

    def read(self, track, start, count):
        levels = np.load(self.archive, mmap_mode="r")["arr_" + str(track)]
        missing = start + count - len(levels)
        if missing <= 0:
            return levels[start : start + count]
        return np.concatenate((levels[start:], self.read(track + 1, 0, missing)))

    def __getitem__(self, i):
        at = i * self.ahead + math.floor(i / 99)
        track = bisect.bisect_left(self.firsts, at) - 1
        if track < 0:
            track = 0
        levels = self.read(track, at - self.firsts[track], self.span + 1)
        given = torch.from_numpy(levels[: self.span]).type(torch.FloatTensor).unsqueeze(0)
        wanted = torch.from_numpy(levels[-self.ahead :]).type(torch.LongTensor).unsqueeze(0)
        return 2.0 * given / 256 - 1.0, wanted


def pad_commands(rows):
    sounds, classes = [], []
    for sound, _, word, *_ in rows:
        sounds += [sound.t()]
        classes += [torch.tensor(WORDS.index(word))]
    sounds = pad_sequence(sounds, batch_first=True, padding_value=0.0)
    return sounds.permute(0, 2, 1), torch.stack(classes)


@case("audio: clips labelled by their path", 256, pad_commands)
class Commands(Sized):
    """Modelled on torchaudio's SPEECHCOMMANDS with the collate_fn of the PyTorch tutorial."""

    def __init__(self, rng, folder):
        paths = wav_files(rng, folder, 14000, 16001, 16000, "{word}/s{k}_0.wav")
        self.root, self.clips = str(folder), [path[len(str(folder)) + 1 :] for path in paths]

    def __getitem__(self, i):
        word, name = os.path.split(self.clips[i])
        sound, rate = read_wav(os.path.join(self.root, self.clips[i]))
        sound = torch.from_numpy(sound.astype(np.float32) / 32768).unsqueeze(0)
        return sound, rate, word, os.path.splitext(name)[0].split("_")[0]


@case("audio: HDF5 opened for each sample", 32)
class PackedClips(Sized):
    """Modelled on qiuqiangkong/audioset_tagging_cnn, whose sampler yields the dicts as indices."""

    def __init__(self, rng, folder):
        import h5py

        path = str(folder / "clips.h5")
        with h5py.File(path, "w") as out:
            out["name"] = np.array(WORDS[:FILES], dtype="S20")
            out["sound"] = rng.integers(-9000, 9000, (FILES, 160000), dtype=np.int16)
            out["tags"] = rng.random((FILES, 527)) < 0.01
        self.places = [{"file": path, "row": i % FILES} for i in range(N)]

    def __getitem__(self, i):
        import h5py

        place = self.places[i]
        with h5py.File(place["file"], "r") as source:
            return {
                "name": source["name"][place["row"]].decode(),
                "sound": (source["sound"][place["row"]] / 32767.0).astype(np.float32),
                "tags": source["tags"][place["row"]].astype(np.float32),
            }
