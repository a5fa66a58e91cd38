"""The decorators that every compiled kernel uses."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered and fused, which lets loops vectorise. NaN and infinity keep their meaning.
FAST_MATH = {"reassoc", "contract", "nsz"}


@functools.cache
def _fingerprint(folder: Path) -> str:
    sources = b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))
    return hashlib.sha256(sources).hexdigest()[:12]


def kernel(function: Function) -> Function:
    """Compile a function with Numba: serial, free of the GIL, and cached on disk where possible.

    A kernel may use kernels and constants from any file of its own folder, and from no other.
    """
    return _cached(functools.partial(_njit, nogil=True), function)


def exclusive_kernel(function: Function) -> Function:
    """A kernel that keeps the GIL, so that threads which share its scratch memory take turns."""
    return _cached(_njit, function)


def subroutine(function: Function) -> Function:
    """A kernel that only other kernels call. It compiles faster, and is cached as part of them."""
    return cast(Function, _njit(no_cpython_wrapper=True)(function))


def inlined(function: Function) -> Function:
    """A subroutine that is written out where it is called.

    Numba optimises a function again in each caller, so deep nesting is what makes compiling slow.
    """
    return cast(Function, _njit(no_cpython_wrapper=True, inline="always")(function))


def c_function(function: Callable[..., Any], signature: Any) -> Any:
    """Compile now, to a function that kernels can share by its address, without each compiling it again."""
    options = {"fastmath": FAST_MATH, "error_model": "numpy"}
    return _cached(functools.partial(numba.cfunc, signature, **options), function)


_njit = functools.partial(numba.njit, fastmath=FAST_MATH, error_model="numpy", no_cfunc_wrapper=True)


def _cached(decorator: Callable[..., Any], function: Function) -> Function:
    # Numba's cache notices a change in the function's own file only, so an upgrade that changed a
    # callee would load stale code. It names its files after the function, hence the suffix.
    function.__qualname__ += "_" + _fingerprint(Path(function.__code__.co_filename).parent)
    try:
        return cast(Function, decorator(cache=True)(function))
    except RuntimeError:  # no folder is writable
        return cast(Function, decorator(cache=False)(function))
