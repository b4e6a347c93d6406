"""Listings, signatures, regions and credentials."""

import contextlib
import dataclasses
import datetime
import json
import pickle
import sys
import traceback

import botocore.auth
import pytest
import torchvision
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from parity import assert_same, drain, training_chain
from proxy import Proxy, answer, s3_error
from ringloader import DataLoader
from ringloader._storage import progress
from ringloader.datasets import ImageFolder, ImageList, Storage
from servers import KEY, REGION, SECRET, free_port

FIRST = "s3://data/photos/class0/00.jpg"
ODD_NAMES = [
    "a b/é ü.jpg",
    "a b/x+y=z&w.JPG",
    "a b/100%25 #1?.jpg",
    "a/猫/<it's>~(1)*.jpg",
    "a/猫-2/q.jpg",
    "a/猫/z/q.jpg",
    "a/z.jpg",
    "a/notes.txt",
    "a-b/$,;:@[].jpg",
    "stray.jpg",
]


@pytest.fixture(scope="module")
def odd_folder(minio, photos, tmp_path_factory):
    root = tmp_path_factory.mktemp("odd")
    for name, source in zip(ODD_NAMES, sorted(photos.rglob("*.jpg")), strict=False):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(source.read_bytes())
    minio.upload(root, "data", "odd é+")
    minio.put("data", {"odd é+/a/": b"", "odd é+ more/c/a.jpg": b""})
    return root


@pytest.mark.parametrize("root", ["s3://data/odd é+", "s3://data/odd é+/"])
def test_odd_keys_are_listed_and_read_as_on_disk(s3, odd_folder, root):
    ours, theirs = ImageFolder(root), torchvision.datasets.ImageFolder(odd_folder)
    assert (ours.classes, ours.targets) == (theirs.classes, theirs.targets)
    expected = [path.replace(str(odd_folder), "s3://data/odd é+") for path, _ in theirs.samples]
    assert [url for url, _ in ours.imgs] == expected
    assert_same(list(ours), list(theirs))


def assert_signed_as_by_botocore(sent, method="GET", region=REGION):
    fields = dict(
        part.split("=") for part in sent.headers["authorization"].replace(",", "").split()[1:]
    )
    names = fields["SignedHeaders"].split(";")
    assert {"host", *(name for name in sent.headers if name.startswith("x-amz-"))} == set(names)
    headers = {name: sent.headers[name] for name in names}
    request = AWSRequest(method, f"http://{headers['host']}{sent.target}", headers)
    request.context["timestamp"] = headers["x-amz-date"]
    signer = botocore.auth.S3SigV4Auth(Credentials(KEY, SECRET), "s3", region)
    text = signer.string_to_sign(request, signer.canonical_request(request))
    assert fields["Signature"] == signer.signature(text, request)


@pytest.mark.sanitized
@pytest.mark.parametrize("pays", [False, True])
def test_signatures_are_botocores(s3, odd_folder, pays):
    list(ImageFolder("s3://data/odd é+", storage=Storage(requester_pays=pays)))
    assert len(s3.requests) == 4 + 8
    assert "%2B" in s3.requests[0].target
    for sent in s3.requests:
        assert sent.headers.get("x-amz-request-payer") == ("requester" if pays else None)
        assert_signed_as_by_botocore(sent)


@pytest.mark.parametrize("in_the_config", [False, True])
def test_virtual_addressing_at_an_endpoint(s3, tmp_path, monkeypatch, in_the_config):
    """The proxy stands in for a name server too."""
    if in_the_config:
        (tmp_path / "config").write_text("[default]\ns3 =\n  addressing_style = virtual\n")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("NO_PROXY", "")
    monkeypatch.setenv("http_proxy", s3.url)
    s3.rule = lambda request: s3_error(404, "NoSuchKey")
    style = None if in_the_config else "virtual"
    storage = Storage(endpoint_url="http://s3.localhost:9", addressing_style=style)
    with pytest.raises(FileNotFoundError):
        ImageList(["s3://data/a+b.jpg"], storage=storage)[0]
    (sent,) = s3.requests
    assert sent.target == "http://data.s3.localhost:9/a%2Bb.jpg"
    assert_signed_as_by_botocore(dataclasses.replace(sent, target="/a%2Bb.jpg"))


@pytest.mark.parametrize(("status", "is_named"), [(301, True), (200, True), (301, False)])
def test_a_redirect_without_a_region_asks_the_bucket(s3, status, is_named):
    def rule(request):
        if request.target == "/data/":
            return answer(status, **({"x_amz_bucket_region": REGION} if is_named else {}))
        if REGION not in request.headers["authorization"]:
            return s3_error(301, "PermanentRedirect")

    s3.rule = rule
    dataset = ImageList([FIRST], storage=Storage(region="ap-south-1"))
    with contextlib.nullcontext() if is_named else pytest.raises(OSError, match="PermanentRedi"):
        assert dataset[0][0].size == (24, 24)
    assert len(s3.requests) == 2 + is_named
    assert_signed_as_by_botocore(s3.requests[1], "HEAD", "ap-south-1")


def test_a_bucket_that_fails_to_name_its_region_is_asked_again(s3):
    statuses = [503]

    def rule(request):
        if request.target == "/data/":
            return answer(statuses.pop()) if statuses else answer(301, x_amz_bucket_region=REGION)
        if REGION not in request.headers["authorization"]:
            return s3_error(301, "PermanentRedirect")

    s3.rule = rule
    assert ImageList([FIRST], storage=Storage(region="ap-south-1"))[0][0].size == (24, 24)
    assert [request.target for request in s3.requests].count("/data/") == 2


def test_a_listing_of_many_pages_is_whole(s3, minio, capsys, monkeypatch):
    keys = [f"many/big/{number:04}.jpg" for number in range(1100)]
    keys += [f"many/class{number:04}/a.jpg" for number in range(1005)]
    minio.put("data", dict.fromkeys(keys, b""))
    monkeypatch.setattr(progress, "SILENT_SECONDS", 0)
    s3.fail_at_random(0.05)
    listed = ImageFolder("s3://data/many")
    assert [url for url, _ in listed.samples] == [f"s3://data/{key}" for key in keys]
    assert s3.faults > 0
    assert "1006/1006" in (shown := capsys.readouterr().err)
    assert "2,105 files" in shown


def test_a_quick_listing_is_silent(s3, capsys, monkeypatch):
    monkeypatch.setattr(progress, "SILENT_SECONDS", 100)
    assert (
        len(
            ImageFolder(
                "s3://data/photos", is_valid_file=lambda url: ".png" in url, allow_empty=True
            )
        )
        == 5
    )
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("root", "kind", "words"),
    [
        ("s3://data/nothing", FileNotFoundError, "no key has this prefix"),
        ("s3://data/phot", FileNotFoundError, "no key has this prefix"),
        ("s3://data/photos/class0", FileNotFoundError, "no key has this prefix"),
        ("s3://absent/photos", FileNotFoundError, "HTTP 404 Not Found \\(NoSuchBucket"),
        ("s3://a b/photos", OSError, "this is not the name of a bucket"),
    ],
)
def test_a_wrong_root_is_named(s3, root, kind, words):
    with pytest.raises(kind, match=f"{root}: {words}"):
        ImageFolder(root)


def test_a_key_is_never_resolved_to_another(s3):
    with pytest.raises(OSError, match=r"class1/../class0/00.jpg: a key with . or .. between"):
        ImageList(["s3://data/photos/class1/../class0/00.jpg"])[0]


def test_a_wrong_endpoint_is_named(web):
    closed = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(ConnectionError, match=f"s3://data/photos: {closed}: .*connect.* 3 tries"):
        ImageFolder("s3://data/photos", storage=Storage(endpoint_url=closed))
    web.rule = lambda request: answer(200, "<html>Welcome</html>")
    with pytest.raises(OSError, match=r"s3://data/photos: .*not a whole S3 listing; check the end"):
        ImageFolder("s3://data/photos", storage=Storage(endpoint_url=web.url))


def test_a_bucket_in_another_region_is_found(s3):
    dataset = ImageFolder("s3://data/photos", storage=Storage(region="us-east-2"))
    assert len(list(dataset)) == 45
    regions = [request.headers["authorization"].split("/")[2] for request in s3.requests]
    assert regions[0] == "us-east-2"
    assert set(regions[-45:]) == {REGION}


def test_the_region_may_come_in_a_header(s3):
    moved = answer(301, x_amz_bucket_region=REGION)
    s3.rule = lambda request: None if REGION in request.headers["authorization"] else moved
    assert ImageList([FIRST], storage=Storage(region="ap-south-1"))[0][0].size == (24, 24)
    assert s3.faults == 1


def test_a_public_bucket_needs_no_credentials(s3, minio, photos, monkeypatch):
    minio.upload(photos, "public", "photos")
    resources = ["arn:aws:s3:::public", "arn:aws:s3:::public/*"]
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": resources}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
    minio.client().put_bucket_policy(Bucket="public", Policy=policy)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(PermissionError, match=r"no AWS credentials.*anonymous=True"):
        ImageFolder("s3://public/photos")
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    with pytest.raises(ImportError, match=r"ringloader\[s3\]"):
        ImageFolder("s3://public/photos")
    assert len(list(ImageFolder("s3://public/photos", storage=Storage(anonymous=True)))) == 45
    assert not any("authorization" in request.headers for request in s3.requests)
    with pytest.raises(PermissionError, match=r"s3://data/photos: HTTP 403.*without credentials"):
        ImageFolder("s3://data/photos", storage=Storage(anonymous=True))


class Profile:
    """Temporary credentials from MinIO, in the files that botocore reads."""

    def __init__(self, minio, folder, monkeypatch):
        self._minio, self.file = minio, folder / "credentials"
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(self.file))

    def issue(self):
        role = {"RoleArn": "arn:aws:iam::000000000000:role/any", "RoleSessionName": "tests"}
        return self._minio.client("sts").assume_role(**role)["Credentials"]

    def renew(self):
        keys = self.issue()
        self.file.write_text(
            f"[default]\naws_access_key_id={keys['AccessKeyId']}\n"
            f"aws_secret_access_key={keys['SecretAccessKey']}\n"
            f"aws_session_token={keys['SessionToken']}\n"
        )
        return keys


@pytest.fixture
def profile(minio, tmp_path, monkeypatch):
    return Profile(minio, tmp_path, monkeypatch)


def tokens(proxy):
    return [request.headers["x-amz-security-token"] for request in proxy.requests]


def expire(proxy, keys):
    refusal = s3_error(400, "ExpiredToken", f"{keys['SessionToken']} of {keys['AccessKeyId']}")
    token = keys["SessionToken"]
    proxy.rule = lambda sent: refusal if sent.headers["x-amz-security-token"] == token else None


@pytest.mark.parametrize("collate_fn", [None, list])
def test_a_token_that_expires_in_mid_epoch_is_replaced(s3, profile, collate_fn):
    first, renewed = profile.renew(), []

    def rotate(loader, count):
        if count == 3:
            renewed.append(profile.renew())
            expire(s3, first)

    dataset = ImageFolder("s3://data/photos", training_chain())
    dataset.samples *= 8
    events = drain(DataLoader(dataset, 9, collate_fn=collate_fn), rotate)
    assert [type(event) for event in events] == [list] * 40
    assert s3.faults > 0
    assert tokens(s3)[-1] == renewed[0]["SessionToken"]


def test_botocore_renews_a_token_before_it_expires(s3, profile, tmp_path, monkeypatch):
    def offer():
        keys, soon = profile.issue(), datetime.datetime.now(datetime.timezone.utc)
        keys["Expiration"] = (soon + datetime.timedelta(minutes=5)).isoformat()
        (tmp_path / "keys").write_text(json.dumps({"Version": 1, **keys}))
        return keys["SessionToken"]

    profile.file.write_text(f"[mine]\ncredential_process=cat {tmp_path / 'keys'}\n")
    dataset, offered = ImageList([FIRST], storage=Storage(profile="mine")), []
    for _ in range(2):
        offered.append(offer())
        dataset.loader.storage._connection_for(FIRST)._next_look = 0
        dataset[0]
    assert tokens(s3) == offered


def test_credentials_appear_in_no_error_or_pickle(s3, profile, capfd):
    keys = profile.renew()
    dataset = ImageFolder("s3://data/photos", training_chain())
    expire(s3, keys)
    with pytest.raises(
        PermissionError, match=f"{FIRST} .sample 0.: HTTP 400 .ExpiredToken"
    ) as caught:
        list(DataLoader(dataset))
    shown = "".join([*traceback.format_exception(caught.value), *capfd.readouterr()])
    shown += repr([dataset, dataset.loader.storage, pickle.dumps(dataset)])
    for name in ("AccessKeyId", "SecretAccessKey", "SessionToken"):
        assert keys[name] not in shown


def test_a_wrong_secret_is_a_quick_403(s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(PermissionError, match=r"photos: HTTP 403 Forbidden .SignatureDoesNotMatch"):
        ImageFolder("s3://data/photos")
    assert len(s3.requests) == 1


def test_credentials_do_not_follow_a_redirect_to_another_host(s3, profile, nginx):
    profile.renew()
    with Proxy(nginx.port) as other:
        s3.rule = lambda request: answer(307, Location=f"{other.url}/photos/class0/00.jpg")
        assert ImageList([FIRST])[0][0].size == (24, 24)
    assert {"authorization", "x-amz-security-token"} <= set(s3.requests[0].headers)
    assert set(other.requests[0].headers) == {"host", "user-agent", "accept"}
