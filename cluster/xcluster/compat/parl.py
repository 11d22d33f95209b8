"""PARL's cluster API on xcluster: write `from xcluster.compat import parl` in place of `import parl`."""

from __future__ import annotations

import functools
import os
import re
import sys
import threading
import time
from pathlib import Path
from typing import Any

import xcluster
from xcluster.compat import _host
from xcluster.compat._errors import (
    FutureFunctionError,
    FutureGetRepeatedlyError,
    FutureObjectEmpty,
    RemoteAttributeError,
    RemoteDeserializeError,
    RemoteError,
    RemoteSerializeError,
    ResourceError,
)
from xcluster.compat._handles import FutureLink, FutureObject, Handle, WaitingLink

__all__ = [
    "FutureFunctionError",
    "FutureGetRepeatedlyError",
    "FutureObject",
    "FutureObjectEmpty",
    "RemoteAttributeError",
    "RemoteDeserializeError",
    "RemoteError",
    "RemoteSerializeError",
    "ResourceError",
    "connect",
    "disconnect",
    "remote_class",
]

_MASTER_WAIT_SECONDS = 10
_PLACEMENT_SECONDS = 300
_MAX_GPUS = 8
# PARL's max_memory limits growth. xcluster's counts all private memory, of which an idle actor has about this much.
_IDLE_ACTOR_MIB = 10

_lock = threading.RLock()
_address: str | None = None
_connected_pid: int | None = None


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_after_fork)


def _require(condition: object, message: str) -> None:
    """PARL checks its arguments with `assert`. This raises the same, under `python -O` too."""
    if not condition:
        raise AssertionError(message)


def connect(master_address: str, distributed_files: list[str] = []) -> None:  # noqa: B006
    """Connect this process to the master at `host:port`. A second call is ignored until `disconnect()`."""
    global _address, _connected_pid
    with _lock:
        if _host.in_actor or _connected_pid == os.getpid():
            return
        valid = isinstance(master_address, str) and re.fullmatch(r".+:\d+", master_address)
        _require(valid, f"master_address must be host:port, not {master_address!r}")
        _require(isinstance(distributed_files, list), "distributed_files must be a list")
        for pattern in distributed_files:
            relative = isinstance(pattern, str | os.PathLike) and not os.path.isabs(pattern)
            _require(relative, f"distributed_files must hold relative paths, not {pattern!r}")
        if _address is not None:  # A forked child drops what it inherited.
            xcluster.disconnect()
        if not xcluster.is_connected():  # A process that only tries the job's imports on a worker already is.
            _wait_for_master(master_address, [*distributed_files, *_beside_script()])
        _address, _connected_pid = master_address, os.getpid()


def _wait_for_master(address: str, files: list[str]) -> None:
    deadline = time.monotonic() + _MASTER_WAIT_SECONDS
    while True:
        try:
            xcluster.connect(address, distributed_files=files, placement_timeout=_PLACEMENT_SECONDS)
            return
        except xcluster.UnreachableError as error:
            if time.monotonic() > deadline:
                raise Exception(f"cannot connect to the master: {error}") from None
            time.sleep(0.2)


def _beside_script() -> list[str]:
    """PARL sends these whatever the ignore files say. One named like a secret goes only if an actor imports it."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    if not script or not os.path.isfile(script):
        return []
    files = Path(script).resolve().parent.glob("*.py")
    return [str(file) for file in files if file.is_file() and not re.search("secret|credential", file.name, re.I)]


def disconnect() -> None:
    """End the connection and its actors. Harmless if there is none."""
    global _address, _connected_pid
    with _lock:
        if _address is not None and not _host.in_actor:
            _address = _connected_pid = None
            xcluster.disconnect()


def remote_class(*args: Any, **options: Any) -> Any:
    """Make instances of a class run on the cluster. The options are `wait=True`, `max_memory=None` and `n_gpu=0`."""
    unknown = options.keys() - {"wait", "max_memory", "n_gpu"}
    _require(not unknown, f"remote_class takes wait, max_memory and n_gpu, not {', '.join(sorted(unknown))}")

    def decorate(cls: Any) -> Any:
        _require(isinstance(cls, type), f"remote_class decorates classes, not {cls!r}")
        return cls if _host.in_actor else _RemoteClass(cls, **options)

    return decorate(args[0]) if args and callable(args[0]) else decorate


class _RemoteClass:
    def __init__(self, cls: type, wait: bool = True, max_memory: float | None = None, n_gpu: int = 0) -> None:
        _require(isinstance(n_gpu, int) and 0 <= n_gpu <= _MAX_GPUS, f"n_gpu must be 0 to {_MAX_GPUS}, not {n_gpu!r}")
        functools.update_wrapper(self, cls, updated=())
        self._original, self._wait, self._gpus = cls, bool(wait), n_gpu
        host = type(cls.__name__, (_host.Host,), {})  # Under the user's name, for `xcluster status` and the logs.
        limit = None if max_memory is None else max_memory + _IDLE_ACTOR_MIB
        decorate = xcluster.remote_class(wait=self._wait, cpus=0 if n_gpu else 1, gpus=n_gpu, max_memory=limit)
        self._host: Any = decorate(host)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _host.in_actor:
            return self._original(*args, **kwargs)
        for keyword in kwargs:
            _require(not keyword.startswith(_host.RESERVED_PREFIX), f"the keyword {keyword} is reserved")
        if _address is None:
            raise AssertionError("call parl.connect(master_address) before creating an actor")
        connect(_address)  # Does something only in a forked child.
        create = functools.partial(self._host, (_host.Arrival(self._gpus), self), *args, **kwargs)
        return Handle(WaitingLink(create) if self._wait else FutureLink(create), self._original)

    def __reduce__(self) -> tuple[Any, ...]:
        module, names = sys.modules.get(self._original.__module__), self._original.__qualname__.split(".")
        found: object = functools.reduce(lambda home, name: getattr(home, name, None), names, module)
        if found is self and module is not sys.modules["__main__"]:
            return _host.plain_class, (module, *names)
        return _host.plain_class, (self._original,)

    def __instancecheck__(self, value: object) -> bool:
        return issubclass(value._xparl_class if isinstance(value, Handle) else type(value), self._original)

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (self._original,)
