"""poetry.lock. From lock version 2.1 each package carries its groups and markers; older locks need a walk."""

from __future__ import annotations

import re
from collections.abc import Iterator

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from xcluster.env.demands import sources
from xcluster.env.demands.locks import combine, could_hold, reach
from xcluster.env.demands.model import Demand, Markers, Place, Source, Want
from xcluster.env.demands.requirements import RequirementsReader
from xcluster.env.demands.syntax import exactly, holds, quoted, specifiers, without_secrets
from xcluster.env.demands.tables import Document, Table, project_table

_CLAUSE = re.compile(r"\s*(\^|~=|~|[<>!=]=|[<>=])?\s*([^\s,]+)")


def read_poetry_lock(document: Document, markers: Markers) -> Demand:
    metadata = document.root.table("metadata")
    if (version := metadata.text("lock-version") or "1").partition(".")[0] not in ("1", "2"):
        raise document.place_of("lock-version").error(f"lock-version is {quoted(version)}; xcluster reads 1 and 2")
    place = document.place_of("python-versions")
    python = _constraint(metadata.text("python-versions"), place)
    wants = [Want("python", place, python)] if python else []
    packages = document.packages("package")
    needed = possible = {package.name for package in packages}
    if not all("groups" in package.values for package in packages):
        needed, possible = _walk(document, packages, markers)
    for package in (package for package in packages if package.name in possible):
        conditions = _conditions(package)
        if not any(could_hold(marker, markers, package.place) for marker in conditions.values()):
            continue
        required = "main" in conditions and holds(conditions["main"], markers, package.place)
        required &= not package.get("optional", bool) and package.name in needed
        source = _source(package)
        is_folder = package.table("source").text("type") == "directory"
        allowed = () if is_folder else (exactly(package.text("version"), package.place),)
        wants.append(Want(package.name, package.place, allowed, source=source, required=required))
    return Demand(document.path, combine(wants))


def _conditions(package: Table) -> dict[str, str]:
    """The marker under which each group needs the package."""
    groups = package.texts("groups") or [package.text("category") or "main"]
    if isinstance(package.values.get("markers"), dict):
        return {group: package.table("markers").text(group) for group in groups}
    return dict.fromkeys(groups, package.text("markers"))


def _walk(document: Document, packages: list[Table], markers: Markers) -> tuple[set[str], set[str]]:
    """What the project needs here, and what it may have. With no pyproject.toml, it needs what nothing else does."""
    needs: dict[str, set[str]] = {}
    mentioned: set[str] = set()
    for package in packages:
        dependencies = package.table("dependencies")
        needs.setdefault(package.name, set()).update(_applicable(dependencies, markers))
        mentioned.update(map(canonicalize_name, dependencies.values))
    roots = loose = set(needs) - mentioned
    if project := project_table(document.path.parent):
        reader = RequirementsReader(markers)
        for line in project.table("project").texts("dependencies"):
            reader.read_line(line, project.place)
        declared = {want.name for want in reader.wants}
        declared.update(_applicable(project.table("tool", "poetry", "dependencies"), markers))
        if declared & needs.keys() and "poetry" in project.table("tool").values:
            roots = declared
    return reach(roots, lambda name: needs.get(name, ())), reach(roots | loose, lambda name: needs.get(name, ()))


def _applicable(dependencies: Table, markers: Markers) -> Iterator[str]:
    for name, value in dependencies.values.items():
        if isinstance(value, str):
            yield canonicalize_name(name)
            continue
        options = dependencies.tables(name) if isinstance(value, list) else [dependencies.table(name)]
        for option in options:
            python = _constraint(option.text("python"), option.place)
            if (
                could_hold(option.text("markers"), markers, option.place)
                and option.text("platform") in ("", markers["sys_platform"])
                and (not python or any(s.contains(markers["python_full_version"], prereleases=True) for s in python))
            ):
                yield canonicalize_name(name)


def _constraint(text: str, place: Place) -> tuple[SpecifierSet, ...]:
    """Poetry's spelling of a constraint: `^3.10`, `~3.11`, `>=3.9 <3.13`, `3.10.* || 3.12.*`."""
    choices = [[_clause(*found) for found in _CLAUSE.findall(choice)] for choice in re.split(r"\|\|?", text)]
    if not all(any(clauses) for clauses in choices):
        return ()
    return tuple(specifiers(",".join(filter(None, clauses)), place) for clauses in choices)


def _clause(operator: str, version: str) -> str:
    if version == "*":
        return ""
    if operator in ("^", "~") and re.fullmatch(r"\d{1,9}(\.\d{1,9})*", version):
        parts = [int(part) for part in version.split(".")]
        first_nonzero = next((index for index, part in enumerate(parts) if part), len(parts) - 1)
        fixed = first_nonzero if operator == "^" else min(1, len(parts) - 1)
        return f">={version},<{'.'.join(map(str, [*parts[:fixed], parts[fixed] + 1]))}"
    if operator in ("", "="):
        return f"=={version}.*" if re.fullmatch(r"\d+(\.\d+)?", version) else f"=={version}"
    return operator + version


def _source(package: Table) -> Source | None:
    source = package.table("source")
    kind, url = source.text("type"), source.text("url")
    if kind == "git":
        revision = source.text("resolved_reference") or source.text("reference")
        return Source(without_secrets(url), "git", revision, source.text("subdirectory"))
    if kind == "url":
        return Source(without_secrets(url), subdirectory=source.text("subdirectory"))
    if kind in ("directory", "file"):
        return sources.path_source(url, package.place, editable=package.get("develop", bool))
    return None
