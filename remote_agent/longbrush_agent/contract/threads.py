"""Sizing a worker's thread pools to its container's limits.

Libraries start a thread for each core that they see. A rented container may see hundreds, while its
cgroup allows it the time of a few, and so few threads that starting the pools fails.
"""

import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

# With fewer tasks allowed than this for each visible core, pools of the default size may not fit.
AMPLE_TASKS_PER_CORE = 16
TASKS_PER_THREAD = 64  # leaves room for several pools in each of eight workers
MAX_COMPILE_THREADS = 32  # PyTorch's own ceiling
_OPENMP = "OMP_NUM_THREADS"
# Each of these follows OpenMP's variable when it is unset, and overrides it when it is set.
_OPENMP_OVERRIDES = ("MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS")


def thread_limits(given: Mapping[str, str], root: Path = Path("/")) -> dict[str, str]:
    """Return thread-count variables to add to `given`; none if the defaults are safe."""
    if not hasattr(os, "sched_getaffinity"):  # only Linux has cgroups
        return {}
    cores = len(os.sched_getaffinity(0))
    limits = list(_cpu_quotas(root))
    for folder in _cgroups(root, "pids"):
        for tasks in _numbers(folder / "pids.max"):
            if tasks < cores * AMPLE_TASKS_PER_CORE:
                limits.append(max(1, tasks // TASKS_PER_THREAD))
    if (threads := min(limits, default=cores)) >= cores:
        return {}
    counts = dict.fromkeys([_OPENMP, "RAYON_NUM_THREADS"], threads)
    counts["TORCHINDUCTOR_COMPILE_THREADS"] = min(threads, MAX_COMPILE_THREADS)
    if _OPENMP not in given:
        counts |= dict.fromkeys(_OPENMP_OVERRIDES, threads)
    return {name: str(count) for name, count in counts.items() if name not in given}


def _cpu_quotas(root: Path) -> Iterator[int]:
    """Yield each cgroup CPU quota in cores, rounded up."""
    for folder in _cgroups(root, "cpu"):
        v1 = _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        match _numbers(folder / "cpu.max") or v1:
            case [quota, period] if quota and period:
                yield math.ceil(quota / period)


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroup and its ancestors, for v1 and v2. A container
    may mount its own cgroup at the top, whatever the path says."""
    top = root / "sys/fs/cgroup"
    for line in _text(root / "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            own = PurePosixPath(path.lstrip("/"))
            mount = top / controller if controllers else top
            yield from (mount / each for each in (own, *own.parents))


def _numbers(path: Path) -> list[int]:
    """Read a cgroup file's integers, skipping `max` and -1, which mean no limit."""
    return [int(word) for word in _text(path).split() if word.isdecimal()]


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
