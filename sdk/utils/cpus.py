"""The CPU count that sizes thread pools and process pools."""

import math
import os
from pathlib import Path


def count_available_cpus(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the number of CPUs that this process may use, capped by the CPU quota in `cgroup`."""
    cpu_count = os.process_cpu_count() or 1
    cgroup_v1_files = [cgroup / "cpu/cpu.cfs_quota_us", cgroup / "cpu/cpu.cfs_period_us"]
    for quota_files in ([cgroup / "cpu.max"], cgroup_v1_files):
        if quota_files[0].exists():
            quota, period = " ".join(file.read_text() for file in quota_files).split()
            if quota.isdigit():
                return min(cpu_count, math.ceil(int(quota) / int(period)))
    return cpu_count
