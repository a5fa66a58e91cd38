"""Kernels in an install where nothing can be written."""

import tempfile

from evostream.compiling import kernel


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
