"""How much more memory this process can have."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import psutil

# A container's limit, under control groups of version 2 and 1. psutil sees only the machine's.
CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def spare_bytes() -> int:
    """What other processes use is not counted, so that the answer does not change from minute to minute."""
    process = psutil.Process()
    used = process.memory_info()
    spare = [psutil.virtual_memory().total - used.rss]
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            spare.append(int(Path(path).read_text()) - used.rss)
    if (
        hasattr(psutil, "RLIMIT_AS")
        and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY
    ):
        spare.append(limit - used.vms)
    return max(min(spare), 0)
