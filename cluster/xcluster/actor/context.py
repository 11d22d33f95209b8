"""What an actor's process knows about its place in the cluster."""

from __future__ import annotations

from typing import NamedTuple

# A trial prints this before each import. Its worker then starts the cause of its death with "MODULE|".
TRIAL_STEP = "xcluster-trial-step:"


class ActorContext(NamedTuple):
    actor: str
    job: str
    class_name: str
    key: str  # hex
    authority: str  # PEM; empty without TLS
    certificate_file: str
    master_address: str
    worker_socket: str
    code: str
    job_folder: str  # empty on an embedded cluster, where actors use the driver's own files
    folder: str
    path: list[str]
    variables: dict[str, str]
    command: list[str] | None = None  # a submitted job's


current: ActorContext | None = None
