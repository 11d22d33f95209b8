"""Connecting this process to a cluster."""

from __future__ import annotations

import atexit
import importlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn

from xcluster.api.arguments import DEFAULT_TIMEOUT, Arguments
from xcluster.errors import XClusterError
from xcluster.host import spawning
from xcluster.launch import embedded

if TYPE_CHECKING:
    from xcluster.client.driver import Driver, Holder


def connect(
    address: str | None = None,
    *,
    token: str | None = None,
    distributed_files: Sequence[str] = (),
    policy: str | None = None,
    placement_timeout: float | None = DEFAULT_TIMEOUT,
    mirror: bool | None = None,
    verify: bool | int | None = None,
    env_vars: Mapping[str, str] | None = None,
    setup: Callable[[], object] | None = None,
    **unknown: NoReturn,
) -> None:
    """Connect to the master at `address` ("HOST:PORT"), after checking that it can run this program's code.

    With no address this uses XCLUSTER_ADDRESS, or else starts an embedded cluster that ends with the process.
    Connecting again to the same cluster adds files and variables, and applies the other arguments to new actors.

    token: the cluster's token, where neither XCLUSTER_TOKEN nor XCLUSTER_HOME has it.
    distributed_files: globs of data files that actors open by the same relative paths.
    policy: "default", "strict" or "lenient"; else that of [tool.xcluster], else the cluster's.
    placement_timeout: seconds that an actor may wait for a slot; None for no limit.
    mirror: run actors in a copy of this environment; else as XCLUSTER_MIRROR, [tool.xcluster] or the cluster says.
    verify: also run each actor's first calls here, and compare: True for 3, or a number; else as XCLUSTER_VERIFY says.
    env_vars: environment variables for every actor.
    setup: a function that runs in each actor before its class is loaded.
    """
    for name in unknown:
        pointer = "; write env_vars, distributed_files or mirror=True" if name == "runtime_env" else ""
        raise TypeError(f"connect() got an unexpected keyword argument {name!r}{pointer}")
    given = Arguments(token, distributed_files, policy, placement_timeout, mirror, verify, env_vars, setup)
    given.check()
    wanted = os.environ.get("XCLUSTER_ADDRESS") or None if address is None else address
    # Started before anything else is imported, so that both cores work.
    cluster = embedded.begin() if wanted is None and not is_connected() else None
    try:
        _connect(wanted, cluster, given)
    finally:
        if cluster and not ((held := _holder()) and held.cluster is cluster):
            cluster.close()


def _connect(address: str | None, cluster: embedded.LocalCluster | None, given: Arguments) -> None:
    from xcluster.env.snapshot import EnvironmentWatch

    # First, so that a cluster that is starting finds it in the cache.
    early_watch = EnvironmentWatch() if cluster else None

    from xcluster.client import driver as drivers
    from xcluster.rpc.address import Address

    parsed = None if address is None else Address.parse(address)
    with (held := drivers.holder()).lock:
        if driver := held.driver:
            if parsed is None or parsed.same_as(driver.options.address):
                given.apply_to(drivers.current_driver())
                return
            if not driver.session.ended:
                raise XClusterError(f"already connected to {driver.options.address}; call xcluster.disconnect() first")
            disconnect()
        implied = None if cluster else drivers.implied_options()
        if implied and parsed and not parsed.same_as(implied.address):
            implied = None
        options, watch = given.over(implied or given.defaults()), early_watch or EnvironmentWatch()
        collector = drivers.new_collector(options.distributed_files, watch)
        if cluster:
            drivers.import_link()
            importlib.import_module("xcluster.client.calls.handle")
            parsed = Address.parse(embedded.finish(cluster))
        if not implied:
            if parsed is None:
                raise XClusterError("another thread disconnected while this one was connecting")
            own_token = embedded.token_for(parsed.port, parsed.host)
            options = options._replace(address=parsed, token=options.token or own_token, shares_disk=bool(cluster))
            options = given.over(options._replace(is_embedded=bool(own_token), distributed_files=()))
        drivers.open_driver(options, collector, watch)
        held.cluster = cluster


def _holder() -> Holder | None:
    """None until the client has been imported, which takes a while."""
    find = getattr(sys.modules.get("xcluster.client.driver"), "holder", None)
    return find() if find else None


def connected_driver() -> Driver:
    """This process's, for which it connects if it has not."""
    if (holder := _holder()) and (driver := holder.driver) and not driver.session.ended:
        return driver  # Each call of a remote function comes this way.
    if not is_connected():
        connect()
    from xcluster.client.driver import current_driver

    return current_driver()


def is_connected() -> bool:
    """Whether actors would be placed on a cluster that this process already belongs to."""
    if (context := sys.modules.get("xcluster.actor.context")) and context.current:
        return True
    return bool(((held := _holder()) and (held.inherited or held.driver)) or spawning.parent())


def disconnect() -> None:
    """End this process's actors, and its embedded cluster if it has one. Harmless when not connected."""
    if (held := _holder()) is None:
        return
    from xcluster.client.driver import close_driver

    with held.lock:
        cluster, held.cluster = held.cluster, None
        try:
            close_driver()
        finally:
            if cluster:
                cluster.close()


def _disconnect_from(port: int) -> None:
    driver = held.driver if (held := _holder()) else None
    if driver and driver.options.address.port == port and embedded.token_for(port, driver.options.address.host):
        disconnect()


embedded.before_close.append(_disconnect_from)
atexit.register(disconnect)
