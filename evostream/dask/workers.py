"""Which of a cluster's workers can take work now."""

from __future__ import annotations

import warnings

from dask.base import get_scheduler
from distributed import Client


def running_workers(client: Client) -> set[str]:
    """Dask pauses a worker that is short of memory. None run if the scheduler is lost."""
    if client.status != "running":
        return set()
    workers = client.scheduler_info(n_workers=-1).get("workers", {})
    return {address for address, worker in workers.items() if worker["status"] == "running"}


def warn_if_no_workers() -> None:
    """Dask waits in silence. That may be right, as some clusters start their workers only when asked."""
    client = getattr(get_scheduler(), "__self__", None)
    if isinstance(client, Client) and not running_workers(client):
        warnings.warn(
            "Dask's cluster has no running worker, so this waits for one. Start or scale the cluster.",
            stacklevel=3,
        )
