"""What a command can do for a quick start and end, and a library may not, as the process is not its own."""

from __future__ import annotations

import atexit
import gc
import sys

# The imports make some 300,000 objects that are never freed. At Python's own threshold, it looks through
# them again and again while they are made, and once more at exit, which takes a third of a short run.
OBJECTS_BETWEEN_COLLECTIONS = 100_000


def collect_garbage_seldom() -> None:
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


class _NoPandas:
    @staticmethod
    def find_spec(name: str, *places: object) -> None:
        if name == "pandas":
            raise ImportError(name)


def import_arrow_alone() -> None:
    """Arrow imports pandas, if that is installed, only to ask whether its first array comes from there."""
    if "pyarrow" in sys.modules:
        return
    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        import pyarrow

        pyarrow.array([])
    finally:
        sys.meta_path.remove(finder)
