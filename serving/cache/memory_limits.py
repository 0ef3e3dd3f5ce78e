"""Measurement of the memory that this process may still allocate."""

from pathlib import Path

import psutil

_CGROUP_LIMIT_FILES = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


def measure_available_memory() -> int:
    """Return the bytes that remain under the lowest of physical memory, the cgroup limit and the rlimits."""
    process = psutil.Process()
    usage = process.memory_info()
    limits = [psutil.virtual_memory().total]
    limits += [
        int(text)
        for path in _CGROUP_LIMIT_FILES
        if path.exists() and (text := path.read_text().strip()).isdigit()
    ]
    remaining = [limit - usage.rss for limit in limits]
    if psutil.LINUX:
        resources = (psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)
        remaining += [limit - used for rlimit, used in resources if (limit := process.rlimit(rlimit)[0]) >= 0]
    return int(min(remaining))
