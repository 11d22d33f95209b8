"""Writing to the terminal. Results go to `out`, progress and errors to `err`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable

import click
from rich.console import Console
from rich.text import Text

from xcluster import Finding

# Markup is off everywhere, so that a name such as "[red]" stays text.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "cyan"}

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out control characters, so that another machine's text cannot drive the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def show_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def show_error(message: str) -> None:
    err.print(Text.assemble(("error: ", SEVERITY_STYLES["error"]), printable(message)))


def show_warning(message: str) -> None:
    err.print(Text.assemble(("warning: ", SEVERITY_STYLES["warning"]), printable(message)))


def finding_text(finding: Finding) -> Text:
    text = Text(printable(str(finding)))
    text.stylize(SEVERITY_STYLES[finding.severity], 0, len(finding.severity) + 1)
    text.highlight_regex(r"(?m)^  fix: .*", "bold")
    return text


def show_findings(console: Console, findings: Iterable[Finding]) -> None:
    for finding in findings:
        console.print(finding_text(finding))
