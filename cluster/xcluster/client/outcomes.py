"""One request to an actor and its answer, as values and errors."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Mapping, Sequence
from typing import Any

from xcluster.client.driver import Driver
from xcluster.rpc.v1 import control_pb2 as pb
from xcluster.wire import exceptions, explain
from xcluster.wire.deferred import Deferred, futures_allowed
from xcluster.wire.frames import RESULT, Frame
from xcluster.wire.values import Encoded, as_values, detached, encode


def encode_request(what: str, target: object, args: Sequence[object], kwargs: Mapping[str, object]) -> Encoded:
    try:
        return encode((target, *as_values(args, kwargs)))
    except Exception as error:
        raise unpicklable(what, target, args, kwargs, error) from None


def defer(
    what: str, target: object, args: Sequence[object], kwargs: Mapping[str, object], error: Exception
) -> Deferred:
    """For a request that could not be pickled. Raises, unless futures among its arguments were the cause."""
    with futures_allowed() as futures:
        try:
            request = encode((target, *as_values(args, kwargs)))
        except Exception as cause:
            raise unpicklable(what, target, args, kwargs, cause) from None
    if not futures:
        raise error  # it came from a signal handler, such as a timeout's
    return Deferred(detached(request), futures)


def filled(what: str, deferred: Deferred) -> Encoded:
    """Wait for the futures, and give the request with a copy of their values."""
    values = deferred.values()
    try:
        return detached(deferred.encode())
    except Exception as error:
        raise unpicklable(what, "", (), {f"future {at}": value for at, value in enumerate(values)}, error) from None


def encode_setup(function: object) -> Encoded:
    try:
        return encode(function)
    except Exception as error:
        reason = explain.why_unpicklable({"setup": function}, error)
        raise explain.serialization_error(f"cannot send the setup function: {reason}", "argument", "pickle") from None


def unpicklable(
    what: str, target: object, args: Sequence[object], kwargs: Mapping[str, object], error: Exception
) -> Exception:
    with contextlib.suppress(Exception):
        encode((target, args, kwargs))
        return error  # it came from a signal handler, such as a timeout's
    named = {f"args[{index}]": value for index, value in enumerate(args)} | dict(kwargs)
    if isinstance(target, type):
        named = {target.__name__: target} | named
    reason = explain.why_unpicklable(named, error)
    return explain.serialization_error(f"cannot send the arguments of {what}: {reason}", "argument", "pickle")


def _loads_now(frame: Frame) -> bool:
    try:
        pickle.loads(frame.body, buffers=frame.buffers)
    except Exception:
        return False
    return True


def outcome(frame: Frame, what: str, driver: Driver, endpoint: pb.Endpoint) -> Any:
    """Return the answer's value, or raise its error."""
    kind, _, body, buffers = frame
    gate = driver.gate
    if kind == RESULT:
        try:
            return pickle.loads(body, buffers=buffers)
        except Exception as error:
            if _loads_now(frame):
                raise  # it came from a signal handler
            reason = f"{type(error).__name__}: {error}"
        message = f"cannot load the result of {what}: {reason}"
        gate.blame_load_failure(message, reason, explain.modules_named(body, buffers), endpoint, on_worker=False)
        raise explain.serialization_error(message, "result", "load")
    report = pickle.loads(body)
    if isinstance(report, exceptions.NotPickled):
        raise explain.serialization_error(f"cannot send the result of {what}: {report.reason}", "result", "pickle")
    if isinstance(report, exceptions.NotLoaded):
        message = f"cannot load the arguments of {what} on {endpoint.host}: {report.reason}"
        if hint := driver.shipping.hint_for(report.reason):
            raise explain.serialization_error(f"{message}. {hint}", "argument", "load")
        gate.blame_load_failure(message, report.reason, report.modules, endpoint, on_worker=True)
        raise explain.serialization_error(message, "argument", "load")
    hint = driver.shipping.hint_for(report.traceback)
    gate.consider_remote_error(report, endpoint, is_explained=bool(hint))
    if hint:
        report = report._replace(traceback=f"{report.traceback}{hint}\n")
    raise exceptions.rebuild(report)
