"""How many CPUs, how much memory and which GPUs this process may use."""

from __future__ import annotations

import contextlib
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple


class GpuUsage(NamedTuple):
    id: str
    percent: float
    memory_used: int
    memory_total: int


def cpu_capacity() -> int:
    """The smallest of the affinity mask, the cpuset and the cgroup quota, and at least 1."""
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([affinity, *cgroup_cpu_limits(Path("/proc/self"))]))


def runnable_threads() -> float:
    """On the whole machine, at this moment. Infinity where the system does not say."""
    try:
        # Not `open`: this runs in the midst of users' calls, and their tests often replace that.
        descriptor = os.open("/proc/loadavg", os.O_RDONLY)
        try:
            return int(os.read(descriptor, 128).split()[3].partition(b"/")[0])
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno is None:  # a TimeoutError from the user's alarm handler
            raise
        return math.inf


def cpu_has_bfloat16() -> bool:
    """False where the system does not say."""
    try:
        return re.search(r"[ _]bf16\b", Path("/proc/cpuinfo").read_text()) is not None
    except (FileNotFoundError, PermissionError):
        return False


def cgroup_cpu_limits(process: Path) -> Iterator[int]:
    """Every limit, in whole CPUs, set by the cgroups of a /proc entry and by their ancestors."""
    for folder in _cgroup_folders(process, {"cpu", "cpuset"}):
        for quota in (_read(folder / "cpu.max"), _read(folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us")):
            if found := re.fullmatch(r"(\d+) ([1-9]\d*)", quota):
                yield int(found[1]) // int(found[2])
        for name in ("cpuset.cpus.effective", "cpuset.effective_cpus", "cpuset.cpus"):
            if spans := re.findall(r"(\d+)(?:-(\d+))?", _read(folder / name)):
                yield sum(int(last or first) - int(first) + 1 for first, last in spans)
                break


def memory_capacity(process: Path = Path("/proc/self")) -> int:
    """In MiB: the machine's, or the smallest limit of the cgroups of a /proc entry."""
    names = ("memory.max", "memory.limit_in_bytes")
    limits = (_read(folder / name) for folder in _cgroup_folders(process, {"memory"}) for name in names)
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for limit in limits if limit.isdecimal())]) >> 20


def _cgroup_folders(process: Path, wanted: set[str]) -> Iterator[Path]:
    groups = {}
    for controllers, group in re.findall(r"^\d+:([^:]*):(.*)$", _read(process / "cgroup"), re.MULTILINE):
        groups.update(dict.fromkeys(controllers.split(","), PurePosixPath(group)))
    mounts = re.findall(r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$", _read(process / "mountinfo"), re.M)
    for root, mount_point, kind, options in mounts:
        controllers = {""} if kind == "cgroup2" else wanted & set(options.split(","))
        for controller in controllers & groups.keys():
            folder = Path(_unescape(mount_point))
            yield folder
            # A container sees only its own part of the tree, mounted at the top.
            with contextlib.suppress(ValueError):
                for part in groups[controller].relative_to(_unescape(root)).parts:
                    folder /= part
                    yield folder


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), field)


def _read(*paths: Path) -> str:
    try:
        return " ".join(path.read_text(errors="replace").strip() for path in paths)
    except OSError:
        return ""


def find_gpus(chosen: Sequence[str] | None = None) -> list[str]:
    """Those chosen, else all that this process may use, spelled as CUDA_VISIBLE_DEVICES wants them."""
    gpus = _visible_gpus() if chosen is None else list(chosen)
    if gpus:
        with _nvml() as nvml:
            if nvml is not None and any(_is_split(nvml, card) for card in _cards(nvml)):
                gpus = list(dict.fromkeys(part for gpu in gpus for part in _usable_parts(nvml, gpu)))
    return gpus


def gpu_variables(gpus: Sequence[str]) -> dict[str, str]:
    """For a process that has these. NVML numbers cards by their bus, and CUDA by default puts the fastest first."""
    order = {"CUDA_DEVICE_ORDER": os.environ.get("CUDA_DEVICE_ORDER") or "PCI_BUS_ID"} if gpus else {}
    return {"CUDA_VISIBLE_DEVICES": ",".join(gpus), **order}


def _visible_gpus() -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    found: list[str] = []
    if visible is not None and not visible.strip():
        return found
    with _nvml() as nvml:
        if nvml is not None:
            wanted = map(str, range(nvml.nvmlDeviceGetCount())) if visible is None else visible.split(",")
            for gpu in map(str.strip, wanted):
                if _device(nvml, gpu) is not None and gpu not in found:
                    found.append(gpu)
                elif visible is not None:
                    break  # CUDA ignores everything from the first invalid entry on.
    return found


def _cards(nvml: Any) -> list[Any]:
    cards = (_device(nvml, str(index)) for index in range(nvml.nvmlDeviceGetCount()))
    return [card for card in cards if card is not None]


def _is_split(nvml: Any, card: Any) -> bool:
    with contextlib.suppress(nvml.NVMLError):  # Most cards have no MIG.
        return bool(nvml.nvmlDeviceGetMigMode(card)[0] == nvml.NVML_DEVICE_MIG_ENABLE)
    return False


def _usable_parts(nvml: Any, gpu: str) -> list[str]:
    """A card's MIG slices, or the whole card. By UUID, since beside a split card CUDA's numbers are not NVML's."""
    if gpu.startswith("MIG-") or (card := _device(nvml, gpu)) is None:
        return [gpu]
    if not _is_split(nvml, card):
        return [nvml.nvmlDeviceGetUUID(card)]
    slices = []
    for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(card)):
        with contextlib.suppress(nvml.NVMLError):  # That place is empty, or the slice is another container's.
            slices.append(nvml.nvmlDeviceGetUUID(nvml.nvmlDeviceGetMigDeviceHandleByIndex(card, index)))
    return slices


def gpu_usage(ids: Iterable[str]) -> list[GpuUsage]:
    """The load and the memory, in bytes, of those GPUs that report them."""
    usage: list[GpuUsage] = []
    if not (ids := list(ids)):
        return usage
    with _nvml() as nvml:
        for gpu in ids:
            if nvml is None or (device := _device(nvml, gpu)) is None:
                continue
            percent = 0.0
            with contextlib.suppress(nvml.NVMLError):  # A MIG slice reports its memory but no load.
                percent = float(nvml.nvmlDeviceGetUtilizationRates(device).gpu)
            with contextlib.suppress(nvml.NVMLError):
                memory = nvml.nvmlDeviceGetMemoryInfo(device)
                usage.append(GpuUsage(gpu, percent, int(memory.used), int(memory.total)))
    return usage


@contextlib.contextmanager
def _nvml() -> Iterator[Any]:
    """The initialized library, or None without a driver. Unlike CUDA, NVML leaves a process safe to fork."""
    try:
        if "pynvml" not in sys.modules:
            import ctypes

            ctypes.CDLL("libnvidia-ml.so.1")  # what pynvml loads, which is slow to import only to find none
        import pynvml

        pynvml.nvmlInit()
    except Exception:
        pynvml = None
    if pynvml is None:
        yield None
        return
    with contextlib.suppress(pynvml.NVMLError):
        try:
            yield pynvml
        finally:
            pynvml.nvmlShutdown()


def _device(nvml: Any, gpu: str) -> Any:
    with contextlib.suppress(nvml.NVMLError):
        if gpu.isdecimal():
            return nvml.nvmlDeviceGetHandleByIndex(int(gpu))
        if gpu.startswith("MIG-"):
            return nvml.nvmlDeviceGetHandleByUUID(gpu)
        if gpu.startswith("GPU-"):  # CUDA accepts any prefix of a UUID that only one device has.
            matches = [card for card in _cards(nvml) if nvml.nvmlDeviceGetUUID(card).startswith(gpu)]
            return matches[0] if len(matches) == 1 else None
    return None
