"""A wheel of the running xcluster, so that a worker gets this very copy and not one from an index."""

from __future__ import annotations

import base64
import csv
import hashlib
import importlib.metadata
import importlib.util
import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from xcluster.env.snapshot import OWN_DISTRIBUTION, normalize
from xcluster.errors import XClusterError

_PACKAGES = ("xcluster", "xcluster_cli")
_WHEEL = "Wheel-Version: 1.0\nGenerator: xcluster\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def build_wheel() -> tuple[str, bytes]:
    """The wheel's file name and bytes, from the files on disk now. Equal files give equal bytes."""
    try:
        installed = importlib.metadata.distribution(OWN_DISTRIBUTION)
    except importlib.metadata.PackageNotFoundError:
        raise XClusterError(
            "this xcluster runs from a folder without being installed, so it cannot copy itself; "
            "install it with `pip install PATH`"
        ) from None
    stem = f"{OWN_DISTRIBUTION.replace('-', '_')}-{installed.version}"
    files = {name: data for package in _PACKAGES for name, data in _package_files(package)}
    for name in ("METADATA", "entry_points.txt"):
        files[f"{stem}.dist-info/{name}"] = (installed.read_text(name) or "").encode()
    files[f"{stem}.dist-info/WHEEL"] = _WHEEL.encode()
    record = f"{stem}.dist-info/RECORD"
    files[record] = _record(files, record)

    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as wheel:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)  # dated 1980, whenever it is built
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", archive.getvalue()


def required_names(wheel: bytes) -> set[str]:
    """The distributions that a wheel needs without any extra."""
    try:
        with zipfile.ZipFile(io.BytesIO(wheel)) as archive:
            text = b"".join(archive.read(name) for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
    except zipfile.BadZipFile:
        raise XClusterError("the wheel of xcluster is damaged") from None
    lines = re.findall(r"(?m)^Requires-Dist: *([\w.-]+)(.*)", text.decode(errors="replace"))
    return {normalize(name) for name, rest in lines if "extra" not in rest}


def _package_files(package: str) -> Iterator[tuple[str, bytes]]:
    spec = importlib.util.find_spec(package)
    if not (spec and spec.origin):
        raise XClusterError(f"this xcluster cannot copy itself: {package} is missing; install xcluster again")
    root = Path(spec.origin).parent
    for path in sorted(root.rglob("*")):
        parts = path.relative_to(root).parts
        if path.is_file() and not any(part == "__pycache__" or part[0] == "." or part[-1] == "~" for part in parts):
            yield "/".join([package, *parts]), path.read_bytes()


def _record(files: dict[str, bytes], own_name: str) -> bytes:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        rows.writerow([name, f"sha256={digest}", len(data)])
    rows.writerow([own_name, "", ""])
    return text.getvalue().encode()
