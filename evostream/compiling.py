"""The decorators that every compiled kernel uses."""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import serialize
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.runtime import rtsys
from numba.core.sigutils import normalize_signature

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered and fused, which lets loops vectorise. NaN and infinity keep their meaning.
FAST_MATH = {"reassoc", "contract", "nsz"}
# Code that makes no array needs no reference counts, and is then faster to compile and to call.
_BARE = {"_nrt": False, "no_rewrites": True}

# To return an array, a kernel looks up its class through this Python function. A Ctrl-C that is handled in
# there comes out as a SystemError. Behind a cache in C, no Python runs, which is also faster.
serialize._numba_unpickle = functools.cache(serialize._numba_unpickle)

_PACKAGE = Path(__file__).parent
_IMPORT = re.compile(r"^from evostream((?:\.\w+)*) import (\([^)]*\)|.*)", re.MULTILINE)


@functools.cache
def _imported_by(file: Path) -> list[Path]:
    found = []
    for module, names in _IMPORT.findall(file.read_text("utf-8")):
        home = _PACKAGE.joinpath(*module.split("."))
        found += (
            [home / f"{name}.py" for name in re.findall(r"\w+", names)]
            if home.is_dir()
            else [home.with_suffix(".py")]
        )
    return [path for path in found if path.exists()]


@functools.cache
def _fingerprint(file: Path) -> str:
    """Of the file and of all that it imports from the package, however indirectly."""
    files = [file]
    for each in files:
        files += [path for path in _imported_by(each) if path not in files]
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:12]


class _Cache(FunctionCache):
    """A cache that is damaged or cannot be written costs a compile, and nothing more."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # Numba's own method first imports all that compiling needs, which takes longer than loading does.
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        except Exception:  # a damaged pickle can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # a full disk, or a damaged index that could not be replaced
            super().save_overload(signature, compiled)


def kernel(function: Function, nogil: bool = True) -> Function:
    """Compile a function with Numba: serial, free of the GIL, and cached on disk where possible."""
    return _cached(_njit(nogil=nogil, _nrt=False), function)


def allocating_kernel(function: Function) -> Function:
    """A kernel that may make arrays, and return them."""
    return _cached(_njit(nogil=True, no_rewrites=True), function)


def subroutine(function: Function) -> Function:
    """A kernel that only other kernels call. It compiles faster, and is cached as part of them.

    LLVM always inlines it, or a process that compiles could round otherwise than one that reads the cache.
    """
    return cast(Function, _njit(no_cpython_wrapper=True, forceinline=True, **_BARE)(function))


def inlined(function: Function) -> Function:
    """A subroutine that is written out where it is called.

    Numba optimises a function again in each caller, so deep nesting is what makes compiling slow.
    """
    return cast(Function, _njit(no_cpython_wrapper=True, inline="always")(function))


def c_function(function: Callable[..., Any], signature: Any) -> Any:
    """Compile now, to a function that kernels can share by its address, without each compiling it again."""
    options = {"fastmath": FAST_MATH, "error_model": "numpy"} | _BARE
    compiled = _cached(lambda plain: CFunc(plain, normalize_signature(signature), {}, options), function)
    cast(Any, compiled).compile()
    return compiled


_njit = functools.partial(numba.njit, fastmath=FAST_MATH, error_model="numpy", no_cfunc_wrapper=True)


def _cached(decorator: Callable[..., Any], function: Function) -> Function:
    # Numba's cache notices a change in the function's own file only, so an upgrade that changed a
    # callee would load stale code. Nor does it tell builds with bounds checks from those without.
    # It names its files after the function, hence the suffix.
    function.__qualname__ += "_" + _fingerprint(Path(function.__code__.co_filename))
    function.__qualname__ += "_checked" if numba.config.BOUNDSCHECK else ""
    compiled = decorator(function)
    with suppress(RuntimeError):  # no folder is writable
        compiled._cache = _Cache(function)  # as `cache=True` does with Numba's own class
    return cast(Function, compiled)
