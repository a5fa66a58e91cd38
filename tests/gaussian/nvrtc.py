"""NVRTC, the CUDA compiler that CuPy uses, called directly: it needs no GPU."""

import ctypes
import importlib.metadata


def _load():
    """The library from a package of the dev extra. Without it the tests fail: a skip would go unseen."""
    files = importlib.metadata.files("nvidia-cuda-nvrtc-cu12")
    names = ("libnvrtc.so.12", "nvrtc64_120_0.dll")
    return ctypes.CDLL(str(next(file for file in files if file.name in names).locate()))


def compile_for(source, architecture):
    """Compile down to machine code, and return the log, which has each kernel's use of registers."""
    library, program = _load(), ctypes.c_void_p()
    assert (
        library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None) == 0
    )
    options = [f"--gpu-architecture={architecture}".encode(), b"--ptxas-options=-v"]
    status = library.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    size = ctypes.c_size_t()
    library.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    library.nvrtcGetProgramLog(program, log)
    library.nvrtcDestroyProgram(ctypes.byref(program))
    assert status == 0, log.value.decode()
    return log.value.decode()
