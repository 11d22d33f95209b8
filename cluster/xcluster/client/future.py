"""What a call with `wait=False` returns."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Generator
from typing import Any


class Future(concurrent.futures.Future[Any]):
    """A standard future that can also be awaited. The call is under way, so it cannot be cancelled."""

    def get(self, timeout: float | None = None) -> Any:
        """The result. Raises the call's error, or TimeoutError, after which the call goes on."""
        try:
            return self.result(timeout)
        except concurrent.futures.TimeoutError as error:
            if isinstance(error, TimeoutError) or self.done():
                raise
            raise _Timeout(f"no result after {timeout} s") from None

    def cancel(self) -> bool:
        return False

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio

        return asyncio.wrap_future(self).__await__()


# The two are one class from Python 3.11 on.
_Timeout = type("TimeoutError", tuple({concurrent.futures.TimeoutError: 0, TimeoutError: 0}), {})
