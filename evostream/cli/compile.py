"""`evostream compile`."""

from __future__ import annotations

import evostream
from evostream.cli.console import tell
from evostream.cli.stopwatch import NOT_CACHED, can_cache
from evostream.io.errors import UsageError


def compile_all() -> None:
    if not can_cache():
        raise UsageError(f"The kernels were not compiled. {NOT_CACHED}")
    evostream.compile_kernels(lambda done, total, name: tell(f"{done + 1} of {total}: {name}"))
    tell("The kernels are ready. No run on this machine will compile them again.")
