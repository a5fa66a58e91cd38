"""Which of a cluster's workers can take work now."""

from __future__ import annotations

from distributed import Client


def running_workers(client: Client) -> set[str]:
    """Dask pauses a worker that is short of memory. None run if the scheduler is lost."""
    if client.status != "running":
        return set()
    workers = client.scheduler_info(n_workers=-1).get("workers", {})
    return {address for address, worker in workers.items() if worker["status"] == "running"}
