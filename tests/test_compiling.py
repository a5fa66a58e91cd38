"""Kernels whose cache is damaged, or cannot be written."""

import tempfile

import numba
import pytest

from evostream.compiling import c_function, kernel


def test_a_kernel_runs_where_it_cannot_be_cached(monkeypatch):
    def refuse(*arguments, **keywords):
        raise PermissionError("read-only")

    def double(x):
        return 2 * x

    # This is how Numba finds out whether a folder is writable.
    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    compiled = kernel(double)
    assert compiled(21) == 42
    assert compiled.stats.cache_path is None


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: b"x"])
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_is_compiled_again_and_mended(monkeypatch, tmp_path, suffix, damage):
    def as_in_a_new_process():
        def double(x):
            return 2 * x

        def halve(x):
            return x / 2

        doubler, halver = kernel(double), c_function(halve, "float64(float64)")
        assert (doubler(21), halver.ctypes(5.0)) == (42, 2.5)
        return doubler.stats.cache_hits.total() + halver.cache_hits

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert [as_in_a_new_process(), as_in_a_new_process()] == [0, 2]
    for path in tmp_path.rglob(f"*.{suffix}"):
        path.write_bytes(damage(path.read_bytes()))
    assert [as_in_a_new_process(), as_in_a_new_process()] == [0, 2]
