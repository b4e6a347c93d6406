import gc
import importlib.util
import itertools
import logging
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

if core := os.environ.get("RINGLOADER_TEST_CORE"):  # Another build of the extension.
    spec = importlib.util.spec_from_file_location("ringloader._core", core)
    spec.loader.exec_module(
        sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec))
    )

pytest.register_assert_rewrite("parity")

from torchvision.datasets import ImageFolder  # noqa: E402

from fake_gpu import FakeGpu  # noqa: E402
from image_files import write_photos  # noqa: E402
from parity import training_chain  # noqa: E402
from proxy import Proxy  # noqa: E402
from ringloader import _core  # noqa: E402
from ringloader._plan import path  # noqa: E402
from ringloader._plan.program import sources  # noqa: E402
from servers import Minio, Nginx, offline_environment  # noqa: E402

multiprocessing.set_start_method("fork", force=True)  # From Python 3.14 on it is not the default.
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
# LLVM's OpenMP leaves a file for each worker's process id, and may abort a later one with that id.
os.environ["KMP_DUPLICATE_LIB_OK"] = "TRUE"


def pytest_collection_finish():
    """Or each full collection would go through all that the libraries have made at import."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def _small_heap():
    """A fork takes time for each page of this process."""
    gc.collect()
    _core.give_back_freed_memory()


@pytest.fixture(scope="session", autouse=True)
def _offline():
    """No test can reach AWS or a metadata address, whatever the user's own settings are."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in offline_environment().items():
            patch.setenv(name, value)
        yield


@pytest.fixture(autouse=True)
def _no_unplanned_fallback(request):
    """A bug of ours would only make the loader slower. The file also hears from forked workers."""
    logger, level = logging.getLogger("ringloader"), logging.getLogger("ringloader").level
    with tempfile.TemporaryFile(buffering=0) as file:

        def note(record):
            if not getattr(record, "is_planned", True):
                file.write(logging.Formatter().format(record).encode())
            return record.levelno > logging.INFO or "log" in request.fixturenames

        logger.setLevel(logging.DEBUG)
        logger.addFilter(note)
        yield
        logger.removeFilter(note)
        logger.setLevel(level)
        file.seek(0)
        unplanned = file.read().decode()
    assert bool(unplanned) == ("falls_back" in request.keywords), unplanned


@pytest.fixture
def log(caplog):
    """With the loader's records of all levels."""
    caplog.handler.setLevel(logging.DEBUG)
    return caplog


_test_numbers = itertools.count()


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch):
    """Loaders that earlier tests have left must not share theirs, so each test has another size."""
    keeper, own_size = _core.CacheKeeper, 2**31 + next(_test_numbers)
    monkeypatch.setattr(
        _core,
        "CacheKeeper",
        lambda mode, size, *rest: keeper(mode, own_size if size is None else size, *rest),
    )


def _started(cls, folder):
    if cls.program() is None:
        pytest.skip(f"{cls.name} is not installed")
    with cls(folder) as server:
        yield server


@pytest.fixture(scope="session")
def minio(tmp_path_factory, photos):
    """Its bucket "data" holds the photos under "photos/"."""
    for server in _started(Minio, tmp_path_factory.mktemp("minio")):
        server.upload(photos, "data", "photos")
        yield server


@pytest.fixture(scope="session")
def nginx(tmp_path_factory, photos):
    for server in _started(Nginx, tmp_path_factory.mktemp("nginx")):
        shutil.copytree(photos, server.root / "photos")
        yield server


@pytest.fixture
def s3(minio, monkeypatch):
    """A proxy before MinIO, which is the endpoint."""
    with Proxy(minio.port) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


@pytest.fixture
def web(nginx):
    with Proxy(nginx.port) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture
def dataset(photos):
    return ImageFolder(photos, training_chain())


@pytest.fixture
def own_dataset(photos, tmp_path):
    """Its files may be damaged."""
    return ImageFolder(shutil.copytree(photos, tmp_path / "photos"), training_chain())


@pytest.fixture
def nothing_is_copied(monkeypatch):
    """Any array counts as large, so that a forked process holds the workers' view of it."""
    monkeypatch.setattr(sources, "MOST_COPIED_BYTES", 0)


@pytest.fixture
def without_scripts(monkeypatch):
    """For tests of programs and of real workers, whose datasets a script could run as well."""
    monkeypatch.setattr(path, "_takes_scripts", lambda resources: False)


@pytest.fixture
def workers(request):
    """For an indirect parameter, which is a number or "2, large data"."""
    if request.param != "2, large data":
        return request.param
    request.getfixturevalue("nothing_is_copied")
    return 2


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("RINGLOADER_TEST_DATA")):
        pytest.skip("RINGLOADER_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def build():
    """The folder in which `make setup` has built the C++ code."""
    folder = Path(__file__).parents[2] / "build" / "dev"
    if not folder.exists():
        pytest.skip("`make setup` has not run")
    return folder


@pytest.fixture
def gpu(build, monkeypatch):
    fake = FakeGpu(build / "tests" / "cpp" / "libcuda_stand_in.so", monkeypatch)
    yield fake
    fake.close()


@pytest.fixture(params=_core.vector_targets())
def vector_target(request):
    _core.force_vector_target(request.param)
    yield request.param
    _core.force_vector_target("")
