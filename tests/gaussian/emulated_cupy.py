"""A stand-in for CuPy that runs the real CUDA source on the CPU, through g++ and cuda_on_cpu.h.

It checks the kernels' logic and the code that launches them. It says nothing of a card or of CuPy itself.
"""

import ctypes
import functools
import re
import subprocess
import tempfile
import types
from pathlib import Path

import numpy as np


def _plain(value):
    if isinstance(value, tuple | list):
        return type(value)(map(_plain, value))
    if type(value) is np.ndarray:
        raise TypeError("A NumPy array was mixed with device arrays, which CuPy refuses.")
    return value.view(np.ndarray) if isinstance(value, DeviceArray) else value


def _on_device(value):
    if isinstance(value, tuple):
        return tuple(map(_on_device, value))
    return value.view(DeviceArray) if isinstance(value, np.ndarray) else value


def _device_function(function):
    def call(*arguments, **options):
        return _on_device(
            function(*_plain(arguments), **{key: _plain(value) for key, value in options.items()})
        )

    return call


class DeviceArray(np.ndarray):
    __module__ = "cupy"

    def get(self):
        return np.array(self)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return _device_function(getattr(ufunc, method))(*inputs, **options)

    def __array_function__(self, function, kinds, arguments, options):
        return _device_function(function)(*arguments, **options)

    def nonzero(self):
        return np.nonzero(self)


@functools.cache
def _compile(code):
    exports = "".join(
        f"EXPORT({name})\n"
        for name in re.findall(r"(?:^KERNEL|__global__ void) (\w+)\((?!BLOCK)", code, re.M)
    )
    header = Path(__file__).with_name("cuda_on_cpu.h")
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/kernels.so"
        command = [
            "g++",
            "-x",
            "c++",
            "-std=c++17",
            "-shared",
            "-fPIC",
            "-include",
            header,
            "-",
            "-o",
            library,
        ]
        subprocess.run(command, input=(code + exports).encode(), check=True)
        return ctypes.CDLL(library)


def _launch(function, grid, block, arguments):
    words = []
    for argument in arguments:
        if isinstance(argument, DeviceArray):
            assert argument.flags.c_contiguous
            assert argument.dtype in (np.float64, np.int64)
            words.append(ctypes.c_void_p(argument.ctypes.data))
        else:
            assert type(argument) is np.int64
            words.append(ctypes.c_longlong(int(argument)))
    addresses = (ctypes.c_void_p * len(words))(*map(ctypes.addressof, words))
    status = function(*(*grid, 1)[:2], *block, addresses, len(words))
    assert status == 0, {1: "the launch is malformed", 2: "threads parted ways at a barrier"}[status]


def make_module():
    """The module. Lower its `free_bytes` to make the card small; `launches` lists the kernels that ran."""
    cupy = types.ModuleType("cupy")
    cupy.free_bytes, cupy.launches = 2**30, []

    def empty(shape):
        if 8 * np.prod(shape) > cupy.free_bytes:
            raise MemoryError
        return _on_device(np.full(shape, np.nan))

    def get_function(code, name):
        def kernel(grid, block, arguments):
            cupy.launches.append(name)
            _launch(getattr(_compile(code), f"launch_{name}"), grid, block, arguments)

        return kernel

    space = types.SimpleNamespace
    cupy.ndarray, cupy.empty = DeviceArray, empty
    cupy.asarray = lambda values, **options: _on_device(np.asarray(values, **options))
    for name in ("arange", "maximum", "nonzero", "sqrt"):
        setattr(cupy, name, _device_function(getattr(np, name)))
    cupy.linalg = space(cholesky=_device_function(np.linalg.cholesky), svd=_device_function(np.linalg.svd))
    cupy.RawModule = lambda code: space(get_function=functools.partial(get_function, code))
    cupy.get_default_memory_pool = lambda: space(free_bytes=lambda: 0, get_limit=lambda: 0)
    cupy.cuda = space(
        runtime=space(getDeviceCount=lambda: 1, memGetInfo=lambda: (cupy.free_bytes, 2**30)),
        nvrtc=space(getVersion=lambda: (12, 0)),
    )
    return cupy
