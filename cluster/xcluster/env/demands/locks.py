"""What the lock file readers share."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import TypeVar

from xcluster.env.demands.model import Markers, Place, Want
from xcluster.env.demands.syntax import holds, specifiers
from xcluster.env.demands.tables import Document, Table

Node = TypeVar("Node", bound=Hashable)


def python_wants(document: Document, key: str) -> list[Want]:
    place = document.place_of(key)
    text = Table(document.root.values, place).text(key)
    return [Want("python", place, (specifiers(text, place),))] if text.strip() else []


def other_platforms(document: Document, key: str, markers: Markers) -> tuple[str, ...]:
    place = document.place_of(key)
    platforms = Table(document.root.values, place).texts(key)
    return () if any(holds(platform, markers, place) for platform in platforms) else tuple(platforms)


def could_hold(marker: str, markers: Markers, place: Place) -> bool:
    """Whether the marker holds with no extra, or with one of those that it names."""
    extras = re.findall(r"""extra\s*==\s*['"]([\w.-]+)""", marker)[:20]
    return any(holds(marker, markers, place, extra) for extra in ["", *extras])


def reach(start: Iterable[Node], successors: Callable[[Node], Iterable[Node]]) -> set[Node]:
    reached = set(start)
    pending = list(reached)
    while pending:
        fresh = set(successors(pending.pop())) - reached
        reached |= fresh
        pending += fresh
    return reached


def combine(wants: Iterable[Want]) -> tuple[Want, ...]:
    """One want per name. Where a lock holds several versions that could apply, any of them will do."""
    by_name: dict[str, list[Want]] = {}
    for want in wants:
        by_name.setdefault(want.name, []).append(want)
    return tuple(_either(same) for same in by_name.values())


def _either(same: list[Want]) -> Want:
    same = sorted(same, key=lambda want: not want.required)  # the first one is what a fix installs
    allowed = tuple(dict.fromkeys(choice for want in same for choice in want.allowed))
    source = same[0].source if len({want.source for want in same}) == 1 else None
    return replace(same[0], allowed=allowed if all(want.allowed for want in same) else (), source=source)
