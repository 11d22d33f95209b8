"""The master's state, with the indexes that keep each step cheap."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from xcluster.master.model import HOLDING, Actor, Client, Refusal, Size, Worker

MAX_REMEMBERED_DEAD = 2000
MAX_REMEMBERED_REFUSALS = 50


@dataclass(frozen=True)
class Timeouts:
    worker: float = 10.0  # of silence
    driver: float = 25.0
    worker_reconnect: float = 3.0  # after its stream has closed
    driver_reconnect: float = 2.0


@dataclass
class Cluster:
    timeouts: Timeouts = field(default_factory=Timeouts)
    workers: dict[str, Worker] = field(default_factory=dict)
    clients: dict[str, Client] = field(default_factory=dict)
    actors: dict[str, Actor] = field(default_factory=dict)
    dead: dict[str, Actor] = field(default_factory=dict)
    refused: deque[Refusal] = field(default_factory=lambda: deque(maxlen=MAX_REMEMBERED_REFUSALS))
    declared: dict[str, tuple[list[Size], float]] = field(default_factory=dict)
    waiting: dict[str, Actor] = field(default_factory=dict)  # oldest first
    rotation: dict[str, Worker] = field(default_factory=dict)  # least recently used first
    patient_until: float = 0.0

    def restore(self, records: Iterable[Worker | Client | Actor]) -> None:
        """Take up the journal's records. Follow with a Resumed event."""
        for record in records:
            if isinstance(record, Worker):
                self.workers[record.id] = self.rotation[record.id] = record
            elif isinstance(record, Client):
                self.clients[record.id] = record
            else:
                self.actors[record.id] = record
        for actor in self.actors.values():
            if owner := self.clients.get(actor.owner):
                owner.owned.add(actor.id)
            if actor.state == "waiting":
                self.waiting[actor.id] = actor
            elif actor.state in HOLDING:
                self.hold(self.workers[actor.worker], actor)

    def hold(self, worker: Worker, actor: Actor) -> None:
        worker.actors[actor.id] = actor
        worker.used_millicpus += actor.size.millicpus
        worker.used_gpus.update(actor.gpus)

    def free(self, worker: Worker, actor: Actor) -> None:
        del worker.actors[actor.id]
        worker.used_millicpus -= actor.size.millicpus
        worker.used_gpus.difference_update(actor.gpus)

    def remember_dead(self, actor: Actor) -> None:
        self.dead[actor.id] = actor
        if len(self.dead) > MAX_REMEMBERED_DEAD:
            del self.dead[next(iter(self.dead))]
