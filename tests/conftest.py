import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from torch_tfrecord import _native

# Cloud clients must talk only to the servers that the tests start.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", GCSFS_NO_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
os.environ.update(STORAGE_EMULATOR_HOST="http://127.0.0.1:9", HF_ENDPOINT="http://127.0.0.1:9")
os.environ["TORCH_TFRECORD_SEEK_KEY"] = "a key for tests"  # Or one would be made in the user's settings.
pytest.register_assert_rewrite("support")
pytest_plugins = ["stores", "tfds_support"]
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_runtest_setup(item):
    if sys.platform == "win32" and item.get_closest_marker("posix"):
        pytest.skip("it needs what only POSIX systems have")


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("TORCH_TFRECORD_CACHE", str(folder))
    return folder


@pytest.fixture(params=["native", "portable"])
def engine(request, monkeypatch):
    """Runs a test on each engine, in child processes too."""
    if request.param == "portable":
        monkeypatch.setenv("TORCH_TFRECORD_ENGINE", "portable")
        monkeypatch.setattr(_native, "core", None)
        monkeypatch.setattr(_native, "imaging", None)
    elif _native.core is None:
        pytest.skip("the C core is not built")
    return request.param


def shared_folder(name):
    if not (SHARED / name).is_dir():
        pytest.skip(f"../shared/{name} is absent")
    return SHARED / name


@pytest.fixture
def cases():
    return shared_folder("cases")


@pytest.fixture
def corpus():
    return shared_folder("corpus")


@pytest.fixture
def tensorflow_python():
    """An interpreter that has TensorFlow, which only ever runs in a process of its own."""
    if path := os.environ.get("TENSORFLOW_PYTHON"):
        return path
    if find_spec("tensorflow") is None:
        pytest.skip("TensorFlow is not installed, and TENSORFLOW_PYTHON is not set")
    return sys.executable
