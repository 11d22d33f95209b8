"""The module names that a source file mentions.

This scans text instead of parsing it. That is fast enough for thousands of files at every start, and copes with
files that don't compile. It errs towards naming too much, such as an import in a docstring, which costs one upload.
"""

from __future__ import annotations

import io
import re
import tokenize
from typing import NamedTuple

# Each pattern starts with a fixed word or character, which the regex engine can skip to.
_IMPORT = re.compile(r"import\b[ \t]*(\((?:[^)#]|#.*$)*\)|[\w., \t*]+)", re.MULTILINE)
_BEFORE_IMPORT = re.compile(r"(?:^|[;:])[ \t\f]*(?:from\b([\w. \t]*[. \t]))?$")
_LITERAL_IMPORT = re.compile(r"""import(?:_module|__)\(\s*["']([\w.]+)["']\s*[,)]""")
# "plugins." + name, f"plugins.{name}", "envs.maze:Maze", "main:tsim-v0"
# But not "data.csv", which would have a folder called data searched for modules.
_DATA_SUFFIX = r"(?:csv|tsv|jsonl?|txt|np[yz]|pkl|pickle|pth?|ya?ml|toml|png|jpg|log|h5|zip|tar|gz|bin|db|parquet)\b"
_DOTTED_STRING = re.compile(rf"""'([^\W\d]\w*)[.:](?!{_DATA_SUFFIX})[\w{{%']""")
_MAX_LINE = 1000


class Mentions(NamedTuple):
    imported: set[str]
    quoted: set[str]


def scan(source: bytes, package: str) -> Mentions:
    """What the source imports, with `from a import b` counted as a and a.b, and what its strings seem to name."""
    text = _decode(source).replace("\\\n", " ")
    imported = {_absolute(name, package) for name in _LITERAL_IMPORT.findall(text)}
    for statement in _IMPORT.finditer(text):
        line = text[max(0, statement.start() - _MAX_LINE) : statement.start()].rpartition("\n")[2]
        if (before := _BEFORE_IMPORT.search(line)) is None:
            continue
        listed = re.sub(r"#.*|[()*]", "", statement[1]).split(",")
        names = [words[0] for words in map(str.split, listed) if words]
        if before[1] is None:
            imported.update(names)
        elif base := _absolute("".join(before[1].split()), package):
            imported.update([base, *(f"{base}.{name}" for name in names)])
    return Mentions(imported - {""}, set(_DOTTED_STRING.findall(text.replace('"', "'"))))


def _decode(source: bytes) -> str:
    source = source.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        return source.decode(tokenize.detect_encoding(io.BytesIO(source).readline)[0], "replace")
    except (SyntaxError, LookupError, UnicodeError):
        return source.decode("utf-8", "replace")


def _absolute(name: str, package: str) -> str:
    rest = name.lstrip(".")
    if not (level := len(name) - len(rest)):
        return name
    parents = package.split(".") if package else []
    if level > len(parents):
        return ""
    return ".".join([*parents[: len(parents) - level + 1], rest]).rstrip(".")
