"""The choice between CPU and GPU, and the way back from a GPU that fails."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from evostream.gaussian.backend import Array, Gaussians, on_gpu, to_host
from evostream.gaussian.cpu import CpuGaussians
from evostream.gaussian.cuda_source import layout_for
from evostream.gaussian.gpu import GpuGaussians
from evostream.limits import MAX_FULL_FEATURES

DEVICES = ("auto", "cpu", "gpu")
# The extra brings CuPy with the CUDA libraries, so that the machine needs only a driver.
INSTALL_HINT = 'Install the gpu extra of evostream, for example with `pip install ".[gpu]"` in a checkout.'
# "auto" turns to the GPU for work that would take one CPU thread about this long. It is an estimate: ten
# times the 0.2 ms at which kernels of this design break even on an H100. The margin pays for the copies
# of a merge round, and for cards with slow float64. `benchmarks/gpu.py` finds a card's own crossover.
GPU_WORTH_NANOSECONDS = 2e6
# CuPy batches the singular value decomposition up to this size. Past it, it loops over the pairs.
MOST_WASSERSTEIN_FEATURES = 32
# The devices round differently, by far less than this on the well-conditioned Gaussians of a self-check.
SELF_CHECK_TOLERANCE = 1e-8
NOT_INSTALLED = f"CuPy is not installed. {INSTALL_HINT}"

Result = TypeVar("Result")


@dataclass
class _Record:
    """What this process has found out about its GPU."""

    checked: set[Hashable] = field(default_factory=set)  # the kernels that agree with the CPU
    has_warned: bool = False
    is_broken: bool = False


_record = _Record()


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
    except Exception as error:
        if isinstance(error, ImportError) and error.name == "cupy":
            return NOT_INSTALLED
        return (
            f"CuPy is installed but cannot be imported ({error}). Check that it matches your CUDA version, "
            "and that CUPY_CACHE_DIR or your home folder can be written."
        )
    try:
        if cuda.runtime.getDeviceCount() == 0:
            return "CuPy finds no CUDA device. Check CUDA_VISIBLE_DEVICES."
    except Exception as error:
        return f"CuPy finds no NVIDIA GPU with a working driver ({error}). Check that nvidia-smi lists one."
    try:
        cuda.nvrtc.getVersion()
    except Exception as error:
        return f"CuPy cannot load NVRTC, the CUDA compiler ({error}). {INSTALL_HINT}"
    return None


def cpu_nanoseconds(pairs: int, d: int, diagonal: bool) -> float:
    """Roughly how long one thread takes over that many pairs; fitted to `benchmarks/overlap.py`."""
    return pairs * (30 + d if diagonal else 10 + d * d / 4 + d**3 / 100)


def compute_on(
    device: str,
    arrays: tuple[Array, Array, Array],
    measure: str,
    pairs: int,
    work: Callable[[Gaussians], Result],
) -> Result:
    """Do some work on counts, means and covariances, on the device that is to compare `pairs` pairs."""
    counts, means, covariances = arrays
    d, diagonal = means.shape[1], covariances.ndim == 2

    def by_cpu() -> Result:
        return work(CpuGaussians(to_host(counts), to_host(means), to_host(covariances)))

    def by_gpu() -> Result:
        self_check(layout_for(d, diagonal), lambda: _trial_results(d, diagonal))
        return work(GpuGaussians(*arrays))

    check_device(device)
    if device == "cpu" or not len(counts):
        return by_cpu()
    fits = diagonal or d <= MAX_FULL_FEATURES
    if device == "gpu":
        if not fits:
            raise ValueError(
                f"The GPU takes full covariances of up to {MAX_FULL_FEATURES} features, not {d}. "
                "Use diagonal covariances, or device='cpu'."
            )
        return by_gpu()
    would_loop = measure == "wasserstein" and not diagonal and d > MOST_WASSERSTEIN_FEATURES
    pays = on_gpu(means) or cpu_nanoseconds(pairs, d, diagonal) > GPU_WORTH_NANOSECONDS
    return gpu_or_cpu(by_gpu, by_cpu) if fits and pays and not would_loop else by_cpu()


def gpu_or_cpu(by_gpu: Callable[[], Result], by_cpu: Callable[[], Result]) -> Result:
    """The GPU's result or, whatever goes wrong there, the CPU's. The first failure gets a warning."""
    if _record.is_broken or missing_for_gpu() == NOT_INSTALLED:
        return by_cpu()
    problem, is_lasting = missing_for_gpu(), True
    if problem is None:
        try:
            return by_gpu()
        except Exception as error:  # CuPy's errors have no class in common
            problem, is_lasting = f"{error!r}.", not isinstance(error, MemoryError)
    # Before the GPU is blamed, because bad input fails here too.
    result = by_cpu()
    _record.is_broken = is_lasting
    if not _record.has_warned:
        _record.has_warned = True
        message = f"The GPU failed, so the CPU takes over: {problem} Pass device='cpu' to leave it alone."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return result


def self_check(kernels: Hashable, trial: Callable[[], Iterable[tuple[Array, np.ndarray]]]) -> None:
    """At the first use of some kernels, raise unless a trial gives pairs of the GPU and CPU that agree."""
    if kernels in _record.checked:
        return
    for found, expected in trial():
        if not np.allclose(to_host(found), expected, SELF_CHECK_TOLERANCE, SELF_CHECK_TOLERANCE):
            raise RuntimeError("The GPU's results differ from the CPU's on a small test. Use device='cpu'.")
    _record.checked.add(kernels)


def trial_gaussians(d: int, diagonal: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Three Gaussians for a self-check, with unequal counts so that the guard's bounds differ."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(3, d) if diagonal else (3, d, d))
    covariances = 1 + factors**2 if diagonal else np.eye(d) + factors @ factors.swapaxes(1, 2) / d
    return np.array([5.0, 20.0, 90.0]), rng.normal(size=(3, d)), covariances


def _trial_results(d: int, diagonal: bool) -> Iterable[tuple[Array, np.ndarray]]:
    def results(gaussians: Gaussians) -> list[Array]:
        pairs = [gaussians.xp.asarray(side, dtype=np.int64) for side in ([0, 1], [2, 2])]
        return [gaussians.overlap_matrix(), *gaussians.compare(*pairs), *gaussians.average(*pairs)]

    arrays = trial_gaussians(d, diagonal)
    return zip(results(GpuGaussians(*arrays)), results(CpuGaussians(*arrays)), strict=True)
