"""The choice between CPU and GPU."""

from __future__ import annotations

import functools

from evostream.gaussian.backend import Array, Gaussians, on_gpu, to_host
from evostream.gaussian.cpu import CpuGaussians
from evostream.gaussian.gpu import GpuGaussians
from evostream.limits import MAX_FULL_FEATURES

DEVICES = ("auto", "cpu", "gpu")
# The extra brings CuPy with the CUDA libraries, so that the machine needs only a driver.
INSTALL_HINT = 'Install the gpu extra of evostream, for example with `pip install ".[gpu]"` in a checkout.'
# "auto" turns to the GPU for work that would take one CPU thread about this long. It is an estimate: ten
# times the 0.2 ms at which kernels of this design break even on an H100. The margin pays for the copies
# of a merge round, and for cards with slow float64. `benchmarks/gpu.py` finds a card's own crossover.
GPU_WORTH_NANOSECONDS = 2e6


def check_device(device: str) -> None:
    """Raise unless `device` is a known name and, for "gpu", one can be used."""
    if device not in DEVICES:
        raise ValueError(f"device must be 'auto', 'cpu' or 'gpu', not {device!r}.")
    if device == "gpu" and (missing := missing_for_gpu()):
        raise RuntimeError(f"device='gpu' cannot be used: {missing} Or use device='auto' or 'cpu'.")


@functools.cache
def missing_for_gpu() -> str | None:
    """What stands in the way of using a GPU, or None. This imports CuPy, which takes a while."""
    try:
        # A bare `import cupy` would also succeed on any folder of that name.
        from cupy import cuda
    except ImportError as error:
        if error.name == "cupy":
            return f"CuPy is not installed. {INSTALL_HINT}"
        return f"CuPy is installed but cannot be imported ({error}). Check that it matches your CUDA version."
    try:
        if cuda.runtime.getDeviceCount() == 0:
            return "CuPy finds no CUDA device. Check CUDA_VISIBLE_DEVICES."
    except RuntimeError as error:
        return f"CuPy finds no NVIDIA GPU with a working driver ({error}). Check that nvidia-smi lists one."
    try:
        cuda.nvrtc.getVersion()
    except (ImportError, OSError, RuntimeError) as error:
        return f"CuPy cannot load NVRTC, the CUDA compiler ({error}). {INSTALL_HINT}"
    return None


def cpu_nanoseconds(pairs: int, d: int, diagonal: bool) -> float:
    """Roughly how long one thread takes over that many pairs; fitted to `benchmarks/overlap.py`."""
    return pairs * (30 + d if diagonal else 10 + d * d / 4 + d**3 / 100)


def place(counts: Array, means: Array, covariances: Array, device: str, pairs: int) -> Gaussians:
    """Put the Gaussians on the device that is to compare `pairs` pairs of them."""
    d, diagonal = means.shape[1], covariances.ndim == 2
    fits = diagonal or d <= MAX_FULL_FEATURES
    if device == "auto":
        use_gpu = fits and (
            on_gpu(means)
            or (cpu_nanoseconds(pairs, d, diagonal) > GPU_WORTH_NANOSECONDS and not missing_for_gpu())
        )
    else:
        check_device(device)
        use_gpu = device == "gpu"
    if use_gpu and not fits:
        raise ValueError(
            f"The GPU takes full covariances of up to {MAX_FULL_FEATURES} features, not {d}. "
            "Use diagonal covariances, or device='cpu'."
        )
    if use_gpu and len(counts):
        try:
            return GpuGaussians(counts, means, covariances)
        except MemoryError:  # the Gaussians themselves do not fit on the card
            if device == "gpu":
                raise
    return CpuGaussians(to_host(counts), to_host(means), to_host(covariances))
