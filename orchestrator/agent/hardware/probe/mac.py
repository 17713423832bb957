"""A Mac's processor and memory, from sysctl. It has no sensors that we read."""

from __future__ import annotations

from ...protocol.probe import Cpu, Memory
from .. import programs, sysfs

FLAGS = {
    "sse4_2": "sse4_2",
    "avx1_0": "avx",
    "fma": "fma",
    "avx2_0": "avx2",
    "avx512f": "avx512f",
    "neon": "asimd",
}


def describe(memory: Memory) -> tuple[Cpu, Memory]:
    return from_sysctl(sysfs.fields(programs.run(["/usr/sbin/sysctl", "hw", "machdep.cpu"], 5).text), memory)


def from_sysctl(values: dict[str, str], memory: Memory) -> tuple[Cpu, Memory]:
    """The processor, and `memory` with its size corrected."""
    cores = sysfs.to_integer(values.get("hw.physicalcpu")) or 1
    threads = sysfs.to_integer(values.get("hw.logicalcpu")) or cores
    each = max(threads // cores, 1)
    model = values.get("machdep.cpu.brand_string")
    cpu = Cpu(
        vendor=model and ("Apple" if model.startswith("Apple") else "Intel"),
        model=model,
        sockets=sysfs.to_integer(values.get("hw.packages")),
        cores=cores,
        threads=threads,
        efficiency_cores=sysfs.to_integer(values.get("hw.perflevel1.physicalcpu")) or 0,
        usable_cores=cores,
        usable_threads=threads,
        usable_cpus=[list(range(core * each, (core + 1) * each)) for core in range(cores)],
        numa_cpus=[list(range(threads))],
        isa=sorted(flag for name, flag in FLAGS.items() if values.get(f"hw.optional.{name}") == "1"),
    )
    total = sysfs.to_integer(values.get("hw.memsize"))
    return cpu, memory.replace(total_bytes=total, usable_bytes=total) if total else memory
