"""Finds a process's control groups, v1 or v2, and the limits that they and their ancestors set."""

from __future__ import annotations

import os

from . import sysfs

NO_LIMIT = 1 << 60  # v1 writes "unlimited" as a number near 2^63


def folders(controller: str, pid: int | str = "self") -> list[str]:
    """The process's group for this controller, then its ancestors as far as they are visible."""
    membership = sysfs.read(f"/proc/{pid}/cgroup") or sysfs.read("/proc/self/cgroup") or ""
    groups = {}
    for line in membership.splitlines():
        if line.count(":") >= 2:
            _, names, path = line.split(":", 2)
            groups.update(dict.fromkeys(names.split(","), path))
    found = []
    for top, mount, name in _mounts(controller):
        path = groups.get(name) or sysfs.read("/proc/self/cpuset") or "/"
        # A container's mount starts at its own group.
        if top != "/" and (path + "/").startswith(top + "/"):
            path = path[len(top) :]
        parts = [] if ".." in path.split("/") else [part for part in path.split("/") if part]
        found += [os.path.join(mount, *parts[:depth]) for depth in range(len(parts), -1, -1)]
    return [folder for folder in dict.fromkeys(found) if sysfs.exists(folder)]


def _mounts(controller: str) -> list[tuple[str, str, str]]:
    """Each as (the group at its top, mount point, controller's name in /proc/PID/cgroup)."""
    mounts = []
    for line in (sysfs.read("/proc/self/mountinfo") or "").splitlines():
        before, _, after = line.partition(" - ")
        where, kind = before.split(), after.split()
        if len(where) < 5 or len(kind) < 3:
            continue
        top, mount = (text.replace("\\040", " ") for text in where[3:5])
        if kind[0] == "cgroup2":
            mounts.append((top, mount, ""))
        elif kind[0] == "cgroup" and controller in kind[2].split(","):
            mounts.append((top, mount, controller))
    usual = [("/", "/sys/fs/cgroup", ""), ("/", f"/sys/fs/cgroup/{controller}", controller)]
    if controller == "cpu" and not sysfs.exists("/sys/fs/cgroup/cpu"):
        usual.append(("/", "/sys/fs/cgroup/cpu,cpuacct", controller))
    return [mount for mount in mounts if sysfs.exists(mount[1])] or usual


def quota_of(folder: str) -> float | None:
    """One group's own CPU quota, in cores."""
    words = (sysfs.read(f"{folder}/cpu.max") or "").split()
    if len(words) == 2:
        quota, period = sysfs.to_integer(words[0]), sysfs.to_integer(words[1])
    else:
        quota = sysfs.integer(f"{folder}/cpu.cfs_quota_us")
        period = sysfs.integer(f"{folder}/cpu.cfs_period_us")
    return quota / period if quota and period and quota > 0 and period > 0 else None


def cpu_quota() -> float | None:
    return min(filter(None, map(quota_of, folders("cpu"))), default=None)


def cpuset() -> list[int]:
    for folder in folders("cpuset"):
        for name in ("cpuset.cpus.effective", "cpuset.effective_cpus", "cpuset.cpus"):
            cpus = sysfs.cpu_list(sysfs.read(f"{folder}/{name}"))
            if cpus:
                return cpus
    return []


def free_tasks() -> int | None:
    """How many more threads and processes may be started."""
    room = []
    for folder in folders("pids"):
        limit = sysfs.integer(f"{folder}/pids.max")
        if limit is not None:
            room.append(limit - (sysfs.integer(f"{folder}/pids.current") or 0))
    return min(room, default=None)


def memory_limits() -> list[tuple[int, int]]:
    """Each limit, with the bytes under it that are taken and cannot be reclaimed."""
    found = []
    for folder in folders("memory"):
        stat = sysfs.fields(sysfs.read(f"{folder}/memory.stat"), None)
        names = ("anon", "shmem") if "anon" in stat else ("total_rss", "total_shmem")
        taken = sum(sysfs.to_integer(stat.get(name)) or 0 for name in names)
        files = ("memory.max", "memory.high", "memory.limit_in_bytes")
        limits = [sysfs.integer(f"{folder}/{name}") for name in files]
        limits.append(sysfs.to_integer(stat.get("hierarchical_memory_limit")))  # of hidden v1 ancestors
        found += [(limit, taken) for limit in limits if limit and 0 < limit < NO_LIMIT]
    return found
