"""Shards as people make them, and shards that are damaged."""

import bz2
import gzip
import importlib
import io
import lzma
import random
import sys
import tarfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from image_files import encoded
from ringloader import _core
from ringloader.datasets import Storage, TarShards
from tar_files import archive

zstd = importlib.import_module(
    "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
)
COMPRESSORS = {"gz": gzip.compress, "xz": lzma.compress, "bz2": bz2.compress, "zst": zstd.compress}
CLEAN = [("a.txt", b"one\ntwo"), ("a.cls", b"1"), ("d/b.txt", "é".encode()), ("d/b.cls", b"1")]
SAMPLES = [("one\ntwo", 1), ("é", 1)]
STRAYS = [
    ("README.md", b""),
    ("._a.txt", b""),
    ("d/Thumbs.db", b""),
    ("pipe.cls", (tarfile.FIFOTYPE, "")),
    ("latest", (tarfile.SYMTYPE, "/nowhere")),
]
LINKED = [
    ("a.txt", (tarfile.SYMTYPE, "pool/link")),
    ("a.cls", b"1"),
    CLEAN[2],
    ("d/b.cls", (tarfile.LNKTYPE, "./a.cls")),
    ("pool/link", (tarfile.SYMTYPE, "long" * 40)),
    ("pool/" + "long" * 40, CLEAN[0][1]),
]
FORMS = {
    **{name: compress(archive(CLEAN)) for name, compress in COMPRESSORS.items()},
    **{
        f"{name} in two streams": f(archive(CLEAN)[:700]) + f(archive(CLEAN)[700:])
        for name, f in COMPRESSORS.items()
    },
    "concatenated": archive(CLEAN[:2]) + archive(CLEAN[2:]),
    "signed": archive(CLEAN) + b"signature " * 99,
    "a line end": archive(CLEAN) + b"\r\n",
    "strays": archive(
        [each for pair in zip(STRAYS, CLEAN, strict=False) for each in pair] + STRAYS[4:]
    ),
    "links": archive(LINKED),
    "links in pax, compressed": gzip.compress(archive(LINKED, tarfile.PAX_FORMAT)),
    "Windows": archive(
        (name[:-3] + name[-3:].upper(), b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
        for name, text in CLEAN
    ),
}


@pytest.mark.sanitized
@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_samples_of_a_clean_shard(tmp_path, form):
    (tmp_path / "shard").write_bytes(FORMS[form])
    assert list(TarShards(tmp_path / "shard", fields=("txt", "cls"))) == SAMPLES


@pytest.mark.parametrize(("ending", "kind"), [("gif", "GIF"), ("jfif", "JPEG")])
def test_more_endings_are_images(tmp_path, ending, kind):
    (tmp_path / "a.tar").write_bytes(archive([(f"a.{ending}", encoded(kind))]))
    ((image,),) = TarShards(tmp_path / "a.tar", fields=[ending])
    assert image.tobytes() == Image.open(io.BytesIO(encoded(kind))).convert("RGB").tobytes()


def test_a_missing_member_and_a_transforms_error_name_the_sample(tmp_path):
    (tmp_path / "a.tar").write_bytes(archive([("a.jpg", encoded("JPEG"))]))
    with pytest.raises(ValueError, match=r"a.tar \(a\): it has no cls, only jpg"):
        list(TarShards(tmp_path / "a.tar"))
    with pytest.raises(TypeError, match=r"a.tar \(a.jpg\)"):
        list(TarShards(tmp_path / "a.tar", len))


@pytest.mark.parametrize("view", ["", "left."])
def test_a_sample_that_has_only_another_kind_of_image_is_not_lost_in_silence(tmp_path, view):
    jpg, png = f"{view}jpg", f"{view}png"
    both = [(f"a.{jpg}", encoded("JPEG")), (f"a.{png}", encoded("PNG")), ("notes.txt", b"")]
    (tmp_path / "a.tar").write_bytes(archive(both))
    assert len(list(TarShards(tmp_path / "a.tar", fields=[jpg]))) == 1
    (tmp_path / "a.tar").write_bytes(archive([*both, (f"b.{png}", encoded("PNG"))]))
    with pytest.raises(ValueError, match=rf"a.tar \(b\): it has no {jpg}, only {png}"):
        list(TarShards(tmp_path / "a.tar", fields=[jpg]))


@pytest.mark.parametrize("zipped", [None, *COMPRESSORS])
def test_a_shard_cut_anywhere_is_an_error_and_gives_no_partial_sample(tmp_path, zipped):
    whole = archive((f"{n}.{kind}", b"1" * 300) for n in range(3) for kind in ("txt", "bin"))
    end, path = 12 * 512 + 511, tmp_path / "cut.tar"
    if zipped:
        whole = COMPRESSORS[zipped](whole)
    for length in range(10, len(whole)) if zipped else [*range(0, end, 128), end]:
        path.write_bytes(whole[:length])
        seen = []
        with pytest.raises(OSError, match=r"cut.tar: .*truncated"):
            seen.extend(TarShards(path, fields=("txt", "bin")))
        assert set(seen) <= {("1" * 300, b"1" * 300)}


def test_a_truncated_remote_shard_is_named(s3, minio):
    minio.put("data", {"cut.tar": archive([("a.bin", bytes(5000))])[:3000], "empty.tar": b""})
    with pytest.raises(
        OSError, match=r"s3://data/cut.tar: it is truncated: .* 3000 bytes, inside a"
    ):
        list(TarShards("s3://data/cut.tar"))
    with pytest.raises(OSError, match=r"s3://data/empty.tar: it is truncated"):
        list(TarShards("s3://data/empty.tar"))
    with pytest.raises(FileNotFoundError, match=r"s3://data/absent.tar: HTTP 404"):
        list(TarShards("s3://data/absent.tar"))


def zeroed(start, stop):
    whole = bytearray(
        archive([("0.cls", b"1"), ("1.cls", b" " * 1400 + b"1"), ("2.cls", b" " * 1400 + b"1")])
    )
    whole[start:stop] = bytes(stop - start)
    return whole


def pickled():
    np.save(file := io.BytesIO(), np.array([{}]))
    return archive([("a.npy", file.getvalue())])


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"<html>" * 200, "it is not a tar archive"),
        (
            archive([("a.bin", bytes(2001))]),
            "a.bin has 2001 bytes, which is over the limit, max_bytes",
        ),
        (zeroed(1024, 1536), "a header is damaged, or all zeros"),
        (zeroed(1024, 2100), "a header is damaged, or all zeros"),
        (zeroed(3072, 4200), "a second end marker, behind damage"),
        (
            gzip.compress(archive([]))[:-8] + bytes(8),
            "its gzip stream cannot be read: .*data check",
        ),
        (
            archive([("a.txt", "é".encode("cp1252"))]),
            "it has no member that ends in cls or jpg or npy, only txt",
        ),
        (archive([("a.cls", b"\xe9")]), r"\(a.cls\)"),
        (
            archive([("a.cls", b"1"), ("b.cls", b"2")]).replace(b"b.cls", b"c.cls"),
            "header is damaged",
        ),
        (archive([("a.cls", b"1"), ("a.cls", b"2")]), "it holds a.cls twice"),
        (archive([("a.cls", b"cat")]), r"\(a.cls\): invalid literal"),
        (archive([("a.jpg", b"cat")]), r"\(a.jpg\): cannot identify image"),
        (
            archive([("d/a.cls", (tarfile.SYMTYPE, "../b"))]),
            "d/a.cls is a link to d/../b, which is no file",
        ),
        (archive([("a.cls", (tarfile.SYMTYPE, "a.cls"))]), "a.cls is a link to a.cls"),
        (pickled(), "allow_pickle"),
    ],
    ids=range(15),
)
def test_a_bad_shard_is_named_with_the_cause(tmp_path, contents, words):
    (tmp_path / "bad.tar").write_bytes(contents)
    with pytest.raises((OSError, ValueError), match=f"bad.tar.*{words}"):
        list(
            TarShards(tmp_path / "bad.tar", fields=["cls;jpg;npy"], storage=Storage(max_bytes=2000))
        )


@settings(max_examples=100)
@given(
    st.lists(st.tuples(st.text("ab é.", min_size=1, max_size=300), st.integers(0, 1100))),
    st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
    st.integers(1, 3000),
)
def test_the_reader_gives_what_tarfile_wrote_in_any_pieces(files, form, step):
    members = [(name, random.Random(size).randbytes(size)) for name, size in files]
    whole, reader = archive(members, form), _core.TarReader(1100, 0)
    pieces = (whole[start : start + step] for start in range(0, len(whole), step))
    assert [member[:2] for piece in pieces for member in reader.members_in(piece)] == members
    assert reader.flaw_at_end() is None


@pytest.mark.parametrize("compress", COMPRESSORS.values(), ids=COMPRESSORS)
def test_a_second_compressed_stream_is_read_or_its_damage_named(tmp_path, compress):
    first, second = (compress(archive([(f"{n}.bin", bytes(n << 20))])) for n in (3, 2))
    (shard := tmp_path / "0.tar").write_bytes(first + bytes(4) + second + bytes(8))
    assert [len(each) >> 20 for (each,) in TarShards(shard, fields=["bin"])] == [3, 2]
    shard.write_bytes(first + b"?" + second[1:])
    with pytest.raises(OSError, match=r"0.tar: its \w+ stream cannot be read"):
        list(TarShards(shard, fields=["bin"]))
