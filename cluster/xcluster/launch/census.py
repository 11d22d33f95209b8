"""What one status of the master says about the workers of a launch."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

from xcluster.launch.commands import GROUP_LABEL, NAME_LABEL
from xcluster.launch.ledger import Ledger
from xcluster.launch.scaling import Size


class Census(NamedTuple):
    workers: dict[str, dict[str, Any]]  # rows of the status, by the name that each was launched as
    busy: set[str]  # ids of workers that have an actor or a submitted job
    waiting: list[Size]
    ready: Counter[str]  # by group

    @classmethod
    def of(cls, status: dict[str, Any], ledger: Ledger) -> Census:
        named = {worker["labels"].get(NAME_LABEL, ""): worker for worker in status["workers"]}
        workers = {name: worker for name, worker in named.items() if ledger.owns(name)}
        tenants = [*status["actors"], *status.get("jobs", ())]
        return cls(
            workers,
            {tenant["worker"] for tenant in tenants if tenant["state"] in ("starting", "running", "stopping")},
            [Size.of(tenant["cpus"], tenant["gpus"]) for tenant in tenants if tenant["state"] in ("waiting", "queued")],
            Counter(worker["labels"].get(GROUP_LABEL) for worker in workers.values() if worker["state"] == "ready"),
        )
