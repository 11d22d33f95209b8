"""A worker's dealings with its master."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from xcluster.actor.context import ActorContext
from xcluster.env.snapshot import Snapshot
from xcluster.errors import EnvironmentMismatchError, Finding, XClusterError
from xcluster.host import logs, stacks
from xcluster.host.capacity import cpu_capacity, find_gpus
from xcluster.host.home import write_private
from xcluster.host.service import spawn
from xcluster.rpc.bridge import Bridge, until_one_ends
from xcluster.rpc.findings import from_messages, to_messages, valid_text
from xcluster.rpc.options import WorkerOptions
from xcluster.rpc.outbox import Outbox
from xcluster.rpc.runtime import grpc, services
from xcluster.rpc.target import Target
from xcluster.rpc.v1 import control_pb2 as pb
from xcluster.version import PROTOCOL
from xcluster.wire import handshake, sockets
from xcluster.wire.doorway import Doorway
from xcluster.worker import answers, usage
from xcluster.worker.actors import Actors
from xcluster.worker.environment import OwnEnvironment
from xcluster.worker.forkservers import ForkServers
from xcluster.worker.job_folders import JobFolders
from xcluster.worker.stack_dumps import StackDumps

RETRY_SECONDS = 0.3
HOUSEKEEPING_SECONDS = 2.0
STOP_GRACE_SECONDS = 2.0

log = logging.getLogger("xcluster")


class Agent:
    def __init__(
        self,
        worker_id: str,
        options: WorkerOptions,
        target: Target,
        channel: Any,
        servers: ForkServers,
        snapshot: Snapshot,
        stamp: str,
        scratch: Path,
        data_port: int,
    ) -> None:
        self.id = worker_id
        self.socket_name = sockets.local_name()
        self.cpus = cpu_capacity() if options.cpus is None else options.cpus
        self.gpus = list(find_gpus() if options.gpus is None else options.gpus)
        # Resolves with the findings once the worker is usable, or with the reason why it never will be.
        self.admitted: asyncio.Future[list[Finding]] = asyncio.get_running_loop().create_future()
        self._options = options
        self._target = target
        self._stub = services.MasterStub(channel)
        self._bridge = Bridge(self._stub, target)
        self._servers = servers
        self._data_port = data_port
        self._certificate_file = scratch / "data.pem"
        self._outbox = Outbox(pb.WorkerMessage)
        self._findings: list[Finding] = []
        self._doubtful = False
        self._connected = False
        self._heard_at = time.monotonic()
        self._heartbeat_seconds = 2.0
        self._environment = OwnEnvironment(snapshot, stamp, options.restart, self._environment_changed)
        self._folders = JobFolders(self.id, self._stub, target)
        self._dumps = StackDumps(scratch / "stacks")
        context = ActorContext(
            actor="",
            job="",
            class_name="",
            key=target.token.data_key.hex(),
            authority=target.authority,
            certificate_file=str(self._certificate_file) if target.authority else "",
            master_address=str(target.address),
            worker_socket=self.socket_name,
            code="",
            job_folder="",
            folder="/",
            path=[],
            variables={stacks.FILE_VARIABLE: str(self._dumps.file)},
        )
        self._actors = Actors(servers, self._folders, self._environment, context, self.report, options.embedded, target)
        self.local_door = Doorway(target.token.data_key, self._route_local)
        self.data_door = Doorway(target.token.data_key, self._route_remote)

    def report(self, message: pb.WorkerMessage) -> None:
        """Without a master only output is kept: the next hello tells it everything else."""
        if message.HasField("output"):
            self._outbox.put_output(message.output)
        elif self._connected:
            self._outbox.put(message)

    async def stay_joined(self, give_up: Callable[[], object]) -> None:
        while True:
            try:
                await self._join()
                if not self.admitted.done():
                    raise XClusterError(f"the master at {self._target.address} closed the connection")
            except Exception as error:
                if not self.admitted.done():
                    self.admitted.set_exception(
                        self._target.explain(error) if isinstance(error, grpc.RpcError) else error
                    )
                    return
                if not isinstance(error, (XClusterError, grpc.RpcError)):
                    log.exception("cannot rejoin the master")
            if 0 < self._options.exit_after < time.monotonic() - self._heard_at:
                log.warning("no master for %g s: stopping", self._options.exit_after)
                give_up()
            await asyncio.sleep(RETRY_SECONDS)

    async def _join(self) -> None:
        call = self._stub.Join(metadata=self._target.metadata)
        try:
            with contextlib.suppress(asyncio.InvalidStateError):  # the read gives the cause
                await call.wait_for_connection()
                self._outbox.keep_only_output()
                self._connected = True
                await call.write(pb.WorkerMessage(hello=self._hello()))
            if (first := await call.read()) is grpc.aio.EOF:
                return
            self._accept(first.admission)
            joining = spawn(self._get_ready(first.admission))
            try:
                await until_one_ends(self._obey(call), self._outbox.drain(call.write), self._beat())
            finally:
                joining.cancel()
                self._heard_at = time.monotonic()
            log.info("the connection to the master has ended")
        finally:
            self._connected = False
            call.cancel()

    def _hello(self) -> pb.WorkerHello:
        return pb.WorkerHello(
            protocol=PROTOCOL,
            snapshot=self._environment.snapshot.to_json(),
            id=self.id,
            host=socket.gethostname(),
            pid=os.getpid(),
            millicpus=round(self.cpus * 1000),
            gpus=self.gpus,
            socket=self.socket_name,
            data_host=self._options.advertise,
            data_port=self._data_port,
            returning=self.admitted.done(),
            actors=[process.progress for process in self._actors.running.values()],
            exits=self._actors.recent_exits,
            stale=to_messages(self._environment.stale),
            labels={valid_text(key): valid_text(value) for key, value in (self._options.labels or {}).items()},
            jobs=self._folders,
        )

    def _accept(self, admission: pb.Admission) -> None:
        self._findings = from_messages(admission.verdict.findings)
        self._doubtful |= not admission.verdict.ok
        if not admission.heartbeat_seconds:
            raise EnvironmentMismatchError(f"the master at {self._target.address} refused this worker", self._findings)
        self._heartbeat_seconds = admission.heartbeat_seconds
        if admission.certificate and not self._certificate_file.exists():
            write_private(self._certificate_file, admission.certificate)
        log.info("joined the master at %s as %s", self._target.address, self.id)

    async def _get_ready(self, admission: pb.Admission) -> None:
        await self._actors.stop_and_wait(list(admission.leftovers), 0)
        for job in admission.ended_jobs:
            spawn(self._folders.end(job))
        if not self.admitted.done():
            try:
                await self._actors.run_test_actor()
            except Exception as error:
                self.admitted.set_exception(error)
                return
        self.report(pb.WorkerMessage(tested=pb.Empty()))

    async def _obey(self, call: Any) -> None:
        while (command := await call.read()) is not grpc.aio.EOF:
            match command.WhichOneof("body"):
                case "start":
                    self._actors.start(command.start)
                case "stop":
                    self._actors.stop(command.stop.attempt, command.stop.grace_seconds)
                case "end_job":
                    spawn(self._folders.end(command.end_job))
                case "question":
                    spawn(self._answer(command.question))
                case "open_relay":
                    ours, theirs = socket.socketpair()
                    spawn(self._bridge.relay(ours, pb.RelayChunk(ticket=command.open_relay)))
                    spawn(self.data_door.enter(theirs))
                case "ready" if not self.admitted.done():
                    self.admitted.set_result(self._findings)

    async def _answer(self, question: pb.Question) -> None:
        own_log = logs.worker_log(self._target.address.port) if question.subject == self.id else None
        answer = await answers.answer(question, own_log, self._actors.pid_of(question.subject), self._dumps)
        self.report(pb.WorkerMessage(answer=answer))

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(self._heartbeat_seconds)
            self.report(pb.WorkerMessage(heartbeat=pb.Heartbeat(usage=usage.machine_usage(self.gpus))))

    async def keep_house(self) -> None:
        while True:
            await asyncio.sleep(HOUSEKEEPING_SECONDS)
            await self._environment.refresh(self._doubtful)
            self._servers.tidy()
            self._folders.keep_alive()
            self._actors.log_files.tidy()

    def drain(self) -> None:
        self.report(pb.WorkerMessage(drain=pb.Empty()))

    def _environment_changed(self) -> None:
        self._doubtful = True
        self._servers.retire_all()
        snapshot, stale = self._environment.snapshot.to_json(), to_messages(self._environment.stale)
        self.report(pb.WorkerMessage(environment=pb.EnvironmentChange(snapshot=snapshot, stale=stale)))

    async def _route_local(self, sock: socket.socket, route: handshake.Route) -> None:
        if route.kind in (handshake.CONTROL, handshake.RELAY):
            await self._bridge.serve(sock, route)
        else:
            with sock:
                self._actors.route(sock, route, local=True)

    async def _route_remote(self, sock: socket.socket, route: handshake.Route) -> None:
        with sock, contextlib.suppress(OSError):
            if route.kind == handshake.PING:
                sock.send(self.id.encode())
            elif route.kind == handshake.ACTOR:
                self._actors.route(sock, route, local=False)

    async def leave(self) -> None:
        """Tell the master first, so that it places nothing more here and callers hear the real cause."""
        self.report(pb.WorkerMessage(leave=pb.Empty()))
        deadline = time.monotonic() + 1
        while self._connected and time.monotonic() < deadline:
            await asyncio.sleep(0.005)

    async def end_actors(self) -> None:
        attempts = [process.order.attempt for process in self._actors.running.values()]
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._actors.stop_and_wait(attempts, STOP_GRACE_SECONDS), STOP_GRACE_SECONDS + 1)
        for job in self._folders:
            await self._folders.end(job)
