import shutil
import sys

import pytest

from evostream.gaussian.device import _Record, missing_for_gpu

from . import emulated_cupy


@pytest.fixture
def replace_cupy(monkeypatch):
    """A function that makes `import cupy` give another module, or fail for None, during one test."""

    def replace(module):
        missing_for_gpu.cache_clear()
        monkeypatch.setattr("evostream.gaussian.device._record", _Record())
        monkeypatch.setitem(sys.modules, "cupy", module)
        return module

    yield replace
    missing_for_gpu.cache_clear()


@pytest.fixture
def emulated_gpu(replace_cupy):
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("running the CUDA source on the CPU needs Linux and g++")
    return replace_cupy(emulated_cupy.make_module())


@pytest.fixture
def real_gpu():
    if missing := missing_for_gpu():
        pytest.skip(f"no GPU: {missing}")
    return sys.modules["cupy"]


@pytest.fixture(params=["emulated_gpu", "real_gpu"])
def cupy(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["cpu", "emulated_gpu", "real_gpu"])
def device(request):
    """The `device` argument, so that one test holds every backend to the same oracle."""
    if request.param == "cpu":
        return "cpu"
    request.getfixturevalue(request.param)
    return "gpu"
