"""What only the GPU has. The other files also run on it, through the `device` fixture."""

import re
import subprocess
import sys
import types
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

from evostream.gaussian import merge_moments, merge_overlapping, overlap_matrix
from evostream.gaussian.cuda_source import layout_for, pairs_source, pool_source
from evostream.gaussian.device import check_device
from evostream.gaussian.measures import MEASURES
from evostream.gaussian.merge_pass import find_edges
from evostream.limits import MAX_FULL_FEATURES

from . import emulated_cupy, naive, nvrtc


@pytest.mark.parametrize(
    ("c", "d"),
    [(5, 1), (35, 8), (10, 9), (10, 32), (3, 35), (5, 70), pytest.param(2, 113, marks=pytest.mark.slow)],
)
def test_every_layout_matches_the_oracle(cupy, c, d):
    assert_gpu_matches_the_oracle(c, d)


@pytest.mark.parametrize(("c", "d"), [(70, 64), (20, 100), (9, MAX_FULL_FEATURES)])
def test_sizes_too_slow_to_emulate_match_the_oracle_on_a_real_gpu(real_gpu, c, d):
    assert_gpu_matches_the_oracle(c, d)


def assert_gpu_matches_the_oracle(c, d):
    gaussians = naive.random_gaussians(c, d, spread=d**-0.5)
    assert_allclose(overlap_matrix(*gaussians, device="gpu"), naive.matrix("overlap", *gaussians), atol=1e-10)
    found = find_edges(*gaussians, measure="overlap", threshold=np.inf, guard=0.7, device="gpu")
    assert_allclose(np.column_stack(found), naive.edges("overlap", np.inf, 0.7, *gaussians), rtol=1e-9)


@pytest.mark.parametrize("d", [9, 70])
def test_a_whole_team_learns_of_one_bad_entry(cupy, d):
    gaussians = naive.random_gaussians(3, d)
    gaussians[2][1, 2, d - 1] += 1
    with pytest.raises(ValueError, match="Gaussian 1: its covariance is not symmetric"):
        overlap_matrix(*gaussians, device="gpu")
    gaussians[1][0, d - 2] = np.inf
    with pytest.raises(ValueError, match="Gaussian 0: its mean holds NaN or infinity"):
        overlap_matrix(*gaussians, device="gpu")


@pytest.mark.parametrize("device", ["auto", "cpu"])
@pytest.mark.parametrize("diagonal", [False, True], ids=["full", "diagonal"])
def test_device_arrays_come_back_as_device_arrays(cupy, device, diagonal):
    gaussians = naive.random_gaussians(9, 3, diagonal=diagonal, spread=2)
    resident = [cupy.asarray(part) for part in gaussians]
    found = [overlap_matrix(*resident, measure, device) for measure in MEASURES]
    found += [*merge_overlapping(*resident, device=device), *merge_moments(*resident)[1:]]
    expected = [naive.matrix(measure, *gaussians) for measure in MEASURES]
    expected += [*merge_overlapping(*gaussians, device="cpu"), *naive.merge(*gaussians)[1:]]
    for array, wanted in zip(found, expected, strict=True):
        assert isinstance(array, cupy.ndarray)
        assert_allclose(array.get(), wanted, rtol=1e-10, atol=1e-10)


def test_only_flags_and_edges_leave_the_device(emulated_gpu, monkeypatch):
    copied = []
    gaussians = naive.random_gaussians(30, 3, spread=6)
    merge_overlapping(*map(emulated_gpu.asarray, gaussians))  # past the self-check
    monkeypatch.setattr(
        emulated_gpu.ndarray, "get", lambda array: copied.append(array.size) or np.array(array)
    )
    merge_overlapping(*map(emulated_gpu.asarray, gaussians))
    assert copied == [30] + 5 * [len(naive.edges("overlap", 1.5, 36, *gaussians))]


def test_a_matrix_too_large_for_the_card_comes_back_in_chunks(emulated_gpu):
    gaussians = naive.random_gaussians(40, 3)
    emulated_gpu.free_bytes = 8 * 40 * 40 - 1
    assert_allclose(overlap_matrix(*gaussians, device="gpu"), naive.matrix("overlap", *gaussians), atol=1e-10)
    assert emulated_gpu.launches.count("compare") > 3  # two are the self-check's


def test_auto_takes_the_gpu_for_large_work_that_fits(emulated_gpu, monkeypatch):
    gaussians = naive.random_gaussians(9, 3)
    overlap_matrix(*gaussians)
    assert not emulated_gpu.launches
    monkeypatch.setattr("evostream.gaussian.device.GPU_WORTH_NANOSECONDS", 100)
    expected = overlap_matrix(*gaussians)
    emulated_gpu.launches.clear()
    emulated_gpu.free_bytes = 100
    with pytest.warns(RuntimeWarning, match="MemoryError"):
        assert_allclose(overlap_matrix(*gaussians), expected, atol=1e-12)
    emulated_gpu.free_bytes = 2**30
    overlap_matrix(*gaussians)
    assert emulated_gpu.launches == ["prepare", "overlap_matrix"]


@pytest.fixture
def eager_gpu(emulated_gpu, monkeypatch):
    """A GPU that "auto" takes for any work."""
    monkeypatch.setattr("evostream.gaussian.device.GPU_WORTH_NANOSECONDS", 0)
    return emulated_gpu


def assert_auto_warns_once_and_gives_the_cpus_results(cause):
    gaussians = naive.random_gaussians(9, 3, spread=2)
    with pytest.warns(RuntimeWarning, match=cause) as warned:
        groups, matrix = merge_overlapping(*gaussians).groups, overlap_matrix(*gaussians)
    assert len(warned) == 1
    assert_allclose(matrix, naive.matrix("overlap", *gaussians), atol=1e-10)
    assert groups.tolist() == merge_overlapping(*gaussians, device="cpu").groups.tolist()


class CardError(Exception):
    pass


@pytest.mark.parametrize("part", ["RawModule", "asarray", "empty", "nonzero", "get_default_memory_pool"])
def test_auto_outlives_any_failure_of_the_gpu(eager_gpu, part):
    setattr(eager_gpu, part, Mock(side_effect=CardError("busy")))
    assert_auto_warns_once_and_gives_the_cpus_results("busy")
    with pytest.raises(CardError):
        merge_overlapping(*naive.random_gaussians(9, 3), device="gpu")


def test_auto_outlives_an_import_that_fails(eager_gpu):
    del eager_gpu.cuda
    eager_gpu.__getattr__ = Mock(side_effect=OSError("read-only home"))
    assert_auto_warns_once_and_gives_the_cpus_results("read-only home")


def test_kernels_that_compute_wrongly_are_caught_at_first_use(eager_gpu):
    sound = eager_gpu.RawModule
    eager_gpu.RawModule = lambda code: sound(code.replace("log(", "log10("))
    assert_auto_warns_once_and_gives_the_cpus_results("differ from the CPU's")
    with pytest.raises(RuntimeError, match="differ from the CPU's"):
        overlap_matrix(*naive.random_gaussians(9, 3), device="gpu")


def test_moments_on_a_failing_card_are_merged_by_the_cpu(emulated_gpu):
    emulated_gpu.RawModule = Mock(side_effect=CardError("no headers"))
    gaussians = naive.random_gaussians(9, 3)
    with pytest.warns(RuntimeWarning, match="no headers"):
        merged = merge_moments(*map(emulated_gpu.asarray, gaussians))
    assert_allclose(merged.covariance.get(), naive.merge(*gaussians)[2])


@pytest.mark.filterwarnings("error")
def test_bad_input_is_not_blamed_on_the_gpu(eager_gpu):
    counts, means, covariances = naive.random_gaussians(9, 3)
    with pytest.raises(ValueError, match="Gaussian 0"):
        overlap_matrix(counts, means, -covariances)
    eager_gpu.launches.clear()
    overlap_matrix(counts, means, covariances)
    assert eager_gpu.launches


@pytest.mark.parametrize(("d", "is_taken"), [(32, True), (33, False)])
def test_auto_leaves_wide_wasserstein_to_the_cpu(eager_gpu, d, is_taken):
    overlap_matrix(*naive.random_gaussians(3, d), "wasserstein")
    assert bool(eager_gpu.launches) == is_taken


def test_past_256_features_auto_takes_the_cpu_and_gpu_refuses(cupy):
    gaussians = naive.random_gaussians(2, 257)
    found = overlap_matrix(*map(cupy.asarray, gaussians))
    assert_allclose(found.get(), naive.matrix("overlap", *gaussians), atol=1e-10)
    with pytest.raises(ValueError, match="up to 256 features, not 257"):
        overlap_matrix(*gaussians, device="gpu")


@pytest.mark.parametrize("module", [None, types.ModuleType("cupy")], ids=["absent", "a folder of that name"])
def test_without_cupy_gpu_says_what_to_install_and_auto_carries_on(replace_cupy, module):
    replace_cupy(module)
    gaussians = naive.random_gaussians(800, 2)
    with pytest.raises(RuntimeError, match=r"CuPy is not installed.*gpu extra"):
        overlap_matrix(*gaussians, device="gpu")
    assert_allclose(overlap_matrix(*gaussians), overlap_matrix(*gaussians, device="cpu"))


@pytest.mark.parametrize(
    ("library", "probe", "message"),
    [("runtime", "getDeviceCount", "working driver"), ("nvrtc", "getVersion", "cannot load NVRTC")],
)
def test_gpu_names_the_missing_part_of_cuda(replace_cupy, library, probe, message):
    def fail():
        raise RuntimeError("its own words")

    setattr(getattr(replace_cupy(emulated_cupy.make_module()).cuda, library), probe, fail)
    with pytest.raises(RuntimeError, match=f"{message}.*its own words"):
        check_device("gpu")


def test_small_work_does_not_import_cupy():
    script = """
import sys

class Spy:
    def find_spec(self, name, *_):
        assert name != "cupy"

sys.meta_path.insert(0, Spy())
from evostream.gaussian import merge_overlapping
assert len(merge_overlapping([9, 9], [[0], [1]], [[[1]], [[1]]]).counts) == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True)


needs_nvrtc = pytest.mark.skipif(sys.platform == "darwin", reason="NVIDIA makes no NVRTC for macOS")


# Every shape of team. Those with unrolled columns are at their smallest d: compiling time grows as d³.
@needs_nvrtc
@pytest.mark.parametrize(
    ("source", "architecture"),
    [
        pytest.param(pairs_source(layout_for(4, False)), "sm_52", id="a thread a pair, on Maxwell"),
        pytest.param(pairs_source(layout_for(12, False)), "sm_75", id="a team within a warp, on Turing"),
        pytest.param(pairs_source(layout_for(20, False)), "sm_86", id="a quarter warp a pair, on Ampere"),
        pytest.param(pairs_source(layout_for(36, False)), "sm_90", id="a warp a pair, on Hopper"),
        pytest.param(pairs_source(layout_for(100, False)), "sm_90", id="a block a pair, on Hopper"),
        pytest.param(pairs_source(layout_for(2, True)), "sm_80", id="few diagonal features, on Ampere"),
        pytest.param(
            pairs_source(layout_for(999, True)), "sm_120", id="many diagonal features, on Blackwell"
        ),
        pytest.param(pool_source(), "sm_90", id="pool"),
    ],
)
def test_nvrtc_compiles_the_kernels_and_keeps_their_matrices_in_registers(source, architecture):
    log = nvrtc.compile_for(source, architecture)
    in_memory = [int(size) for size in re.findall(r"(\d+) bytes stack frame", log)]
    # An index or two may spill. A thread's share of a matrix is over 100 bytes in every layout here.
    assert max(in_memory) <= 32, log


@needs_nvrtc
@pytest.mark.slow
def test_nvrtc_compiles_the_largest_layout():
    log = nvrtc.compile_for(pairs_source(layout_for(MAX_FULL_FEATURES, False)), "sm_90")
    assert "overlap_matrix" in log
