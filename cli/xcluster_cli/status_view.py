"""The status as tables."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from xcluster.errors import Finding
from xcluster_cli.output import finding_text, printable

_STATE_STYLES = {"ready": "green", "running": "green", "mismatch": "red", "disconnected": "red"}


def render(status: dict[str, Any]) -> RenderableType:
    return Group(*_parts(status))


def _parts(status: dict[str, Any]) -> Iterator[RenderableType]:
    master, cpus, gpus = status["master"], status["cpus"], status["gpus"]
    yield Text(printable(f"Master {status['address']}: pid {master['pid']}, {master['executable']}"), "bold")
    free = f"{cpus['free']:g} of {cpus['total']:g} CPUs free"
    yield Text(f"{free}, {gpus['free']} of {gpus['total']} GPUs free" if gpus["total"] else free)
    if master["problem"]:
        yield Text(printable(master["problem"]), "red")
    yield from _findings(master["findings"])

    if status["workers"]:
        yield _table(
            ["Worker", "Host", "State", "Slots free", "CPU", "Memory", "GPUs"], map(_worker, status["workers"])
        )
    else:
        yield Text("\nNo workers.")
    if status["actors"]:
        yield _table(["Actor", "Class", "State", "Worker", "PID", "CPUs", "Job"], map(_actor, status["actors"]))
    for actor in status["actors"]:
        if actor["reason"]:
            yield Text(printable(f"{actor['id']} is {actor['state']}: {actor['reason']}"))
    for worker in status["workers"]:
        if worker["findings"]:
            yield Text(printable(f"\nWorker {worker['id']} on {worker['host']}:"), "bold")
            yield from _findings(worker["findings"])
    for refusal in status["refused"]:
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(refusal["time"]))
        yield Text(printable(f"\nRefused at {when}: {refusal['host']} ({refusal['executable']})"), "bold")
        yield from _findings(refusal["findings"])


def _findings(findings: Iterable[dict[str, Any]]) -> Iterator[Text]:
    return (finding_text(Finding(**finding)) for finding in findings if finding["severity"] != "note")


def _table(headings: list[str], rows: Iterable[list[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        styles = [_STATE_STYLES.get(row[2], "yellow") if column == 2 else "" for column in range(len(row))]
        table.add_row(*(Text(printable(cell), style) for cell, style in zip(row, styles, strict=True)))
    return table


def _worker(worker: dict[str, Any]) -> list[str]:
    usage = worker["usage"]
    busy = {gpu["id"]: f" ({gpu['percent']:.0f}%)" for gpu in usage.get("gpus", ())}
    return [
        worker["id"],
        worker["host"] + " (relayed)" * worker["relayed"],
        worker["state"],
        f"{worker['free_cpus']:g} of {worker['cpus']:g}",
        f"{usage['cpu_percent']:.0f}%" if usage else "",
        f"{usage['memory_used'] / 2**30:.1f} of {usage['memory_total'] / 2**30:.0f} GiB" if usage else "",
        ", ".join(gpu + busy.get(gpu, "") for gpu in worker["gpus"]),
    ]


def _actor(actor: dict[str, Any]) -> list[str]:
    place = [actor["worker"] or "", str(actor["pid"] or "")]
    return [actor["id"], actor["class"], actor["state"], *place, f"{actor['cpus']:g}", actor["job"]]
