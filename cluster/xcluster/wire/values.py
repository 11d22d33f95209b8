"""Turning arguments and results into a pickle and its out-of-band buffers, and back."""

from __future__ import annotations

import importlib
import pickle
import sys
import types
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cloudpickle

from xcluster.errors import SerializationError
from xcluster.wire import arrays
from xcluster.wire.frames import MAX_FRAME_BYTES, Buffer
from xcluster.wire.wrapper import ClassWrapper

# The classes, functions and modules that a pickle refers to. A function's key is its code, which closures share.
Definitions = Mapping[object, object]
Encoded = tuple[bytes, Sequence[Buffer], Definitions]

_NONE: Definitions = types.MappingProxyType({})
_MIN_OUT_OF_BAND_BYTES = arrays.MIN_OUT_OF_BAND_BYTES

# Classes that travel by value and already have their body in this process.
_settled_classes: weakref.WeakSet[type] = weakref.WeakSet()


def _find(module: str, qualname: str) -> Any:
    found: Any = importlib.import_module(module)
    for name in qualname.split("."):
        found = getattr(found, name, None)
    return found


def _wrapped_class(module: str, qualname: str) -> Any:
    found = _find(module, qualname)
    if found is None:
        raise AttributeError(f"module {module!r} has no class {qualname!r}")
    return found.__wrapped__ if isinstance(found, ClassWrapper) else found


def _settle_class(cls: type, state: tuple[Callable[[type, Any], object], Any]) -> None:
    """The first definition stays. cloudpickle would replace its methods with copies that have other globals."""
    if cls not in _settled_classes:
        _settled_classes.add(cls)
        set_state, body = state
        set_state(cls, body)


def _code_from_file(filename: str, make: Callable[..., types.CodeType], arguments: Any) -> types.CodeType:
    """cloudpickle leaves out the file's name, which a traceback needs."""
    return make(*arguments).replace(co_filename=filename)


class _Sink:
    def __init__(self, chunks: list[Any]) -> None:
        self.write = chunks.append


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Plain values never reach the Python code here, so they are pickled at the speed of C."""

    def __init__(self) -> None:
        self.chunks: list[bytes] = []
        self.buffers: list[memoryview] = []
        self.definitions: dict[object, object] = {}
        super().__init__(_Sink(self.chunks), protocol=5, buffer_callback=self._keep_in_band)

    def _keep_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if len(view) < _MIN_OUT_OF_BAND_BYTES:
            return True
        self.buffers.append(view)
        return False

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is types.FunctionType:
            self.definitions[obj.__code__] = obj
        elif issubclass(kind, type):
            self.definitions[obj] = obj
            return self._reduce_class(obj)
        elif issubclass(kind, types.ModuleType):
            self.definitions[obj] = obj
        elif kind is types.CodeType:
            return _code_from_file, (obj.co_filename, *self.dispatch_table[kind](obj))
        else:
            self.definitions[kind] = kind
            return arrays.reduce(obj)
        return super().reducer_override(obj)

    def _reduce_class(self, cls: type) -> Any:
        reduced = super().reducer_override(cls)
        if reduced is NotImplemented or len(reduced) != 6:
            return reduced
        module, name = cls.__module__, cls.__qualname__
        if module != "__main__" and module in sys.modules:
            found = _find(module, name)
            if isinstance(found, ClassWrapper) and found.__wrapped__ is cls:
                return _wrapped_class, (module, name)
        _settled_classes.add(cls)
        make, arguments, state, _, _, set_state = reduced
        return make, arguments, (set_state, state), None, None, _settle_class


_idle_picklers: list[_Pickler] = []


def encode(value: object) -> Encoded:
    """Pickle a value. The buffers are views of the value's own memory. See `explain` for a failure's cause."""
    try:
        pickler = _idle_picklers.pop()
    except IndexError:
        pickler = _Pickler()
    pickler.dump(value)
    chunks = pickler.chunks
    if len(chunks) == 1 and not pickler.definitions and not pickler.buffers:
        body = chunks.pop()
        if len(body) < 4096:  # a large memo keeps its size, and would slow every later clearing
            pickler.clear_memo()
            _idle_picklers.append(pickler)
        return body, (), _NONE
    encoded = b"".join(chunks), pickler.buffers, pickler.definitions
    pickler.buffers, pickler.definitions = [], {}
    chunks.clear()
    pickler.clear_memo()
    pickler.globals_ref.clear()
    if len(encoded[0]) < 4096:
        _idle_picklers.append(pickler)
    if (size := len(encoded[0]) + sum(map(len, encoded[1]))) > MAX_FRAME_BYTES:
        raise SerializationError(f"it takes {size:,} bytes, and the limit is {MAX_FRAME_BYTES:,}")
    return encoded


def decode(body: Buffer, buffers: Sequence[Buffer]) -> Any:
    return pickle.loads(body, buffers=buffers)


def detached(encoded: Encoded) -> Encoded:
    """A copy that later changes to the value do not reach."""
    body, buffers, definitions = encoded
    return body, [bytes(buffer) for buffer in buffers], definitions
