"""What a host has ready and, for what it has not, the command that fixes it. Pure: it reads a probe."""

from collections.abc import Iterator
from typing import NamedTuple

from ..analysis import fairness
from ..analysis.sampled import mapping, number
from ..inventory import Host
from ..records import Json

GIB = 1 << 30
LEAST_DISK_GIB = 2  # the CPU environment
GPU_DISK_GIB = 15  # a CUDA or ROCm one


class Check(NamedTuple):
    state: str  # ok; note: runs work, but could be better; problem: runs will fail or mislead
    topic: str
    message: str


def examine(host: Host, probe: Json) -> list[Check]:
    python = mapping(probe["system"].get("python")).get("version")
    return [
        Check("ok", "login", f"{probe['system'].get('os')}, Python {python}"),
        *_runtimes(host, probe),
        _disk(probe),
        Check("ok", "cpu", describe_cpu(probe["cpu"])),
        Check("ok", "memory", describe_memory(probe["memory"])),
        *(Check("ok", f"gpu{gpu['index']}", describe_gpu(gpu)) for gpu in probe["gpus"]),
        *(
            Check("problem" if w["kind"] == "gpu-fault" else "note", "gpu", w["message"])
            for w in probe["warnings"]
        ),
        *_sensors(probe),
        *(Check("note", kind, message) for kind, message in fairness.settings(probe)),
    ]


def describe_cpu(cpu: Json) -> str:
    isa = cpu.get("isa") or []
    widest = next(
        (flag for flag in ("avx512f", "avx2", "avx", "sse4_2", "sve2", "sve", "asimd") if flag in isa), None
    )
    small, limited = number(cpu.get("efficiency_cores")), cpu.get("usable_threads") != cpu.get("threads")
    return _join(
        (cpu.get("model") or "unknown model")
        + (f" ({design})" if (design := cpu.get("microarchitecture")) else ""),
        _amount(cpu.get("sockets"), "sockets") if cpu.get("sockets") != 1 else None,
        _amount(cpu.get("cores"), f"cores ({small:g} efficiency)" if small else "cores"),
        _amount(cpu.get("threads"), "threads"),
        limited and _amount(cpu.get("usable_threads"), f"usable ({cpu.get('limited_by') or 'limited'})"),
        widest,
        _amount(cpu.get("peak_gflops"), "GFLOPS peak"),
        _amount(cpu.get("temperature_c"), "C"),
    )


def describe_memory(memory: Json) -> str:
    return _join(
        _gib(memory.get("total_bytes")) or "unknown size",
        memory.get("usable_bytes") != memory.get("total_bytes")
        and _gib(memory.get("usable_bytes"), " usable"),
        memory.get("type"),
        _amount(memory.get("speed_mts"), "MT/s"),
        _amount(memory.get("channels"), "channel" if memory.get("channels") == 1 else "channels"),
    )


def describe_gpu(gpu: Json) -> str:
    link = mapping(gpu.get("pcie"))
    width, most = number(link.get("width")), number(link.get("max_width"))
    return _join(
        gpu.get("name") or "unknown model",
        _gib(gpu.get("memory_bytes")),
        gpu.get("gfx_target") or (gpu.get("compute_capability") and f"compute {gpu['compute_capability']}"),
        gpu.get("driver") and f"driver {gpu['driver']}",
        width and f"PCIe x{width:g}" + (f" of x{most:g}" if most and most != width else ""),
        _amount(gpu.get("temperature_c"), "C"),
        _amount(gpu.get("clock_mhz"), "MHz"),
        _amount(gpu.get("power_w"), "W"),
        _amount(gpu.get("power_limit_w"), "W limit"),
    )


def _runtimes(host: Host, probe: Json) -> Iterator[Check]:
    working, problems = probe["runtimes"], probe["runtime_problems"]
    if working:
        yield Check("ok", "runtimes", ", ".join(working))
    for name, problem in problems.items():
        if name == host.runtime or not working:
            yield Check("problem", name, problem)
        # With one container runtime there is no need to hear that the others are absent.
        elif not problem.startswith("not installed") or (name == "docker" and working == ["native"]):
            yield Check("note", name, problem)


def _disk(probe: Json) -> Check:
    free = number(probe["system"].get("free_disk_bytes"))
    if free is None:
        return Check("note", "disk", "Its free space is unknown.")
    wanted = GPU_DISK_GIB if probe["gpus"] else LEAST_DISK_GIB
    if free >= wanted * GIB:
        return Check("ok", "disk", f"{_gib(free)} free")
    fix = "Run `orch clean`, or set `workdir` to a folder on a larger disk."
    message = f"Only {_gib(free)} free; an environment takes up to {wanted} GiB. {fix}"
    return Check("problem" if free < GIB / 4 else "note", "disk", message)


def _sensors(probe: Json) -> Iterator[Check]:
    cpu = probe["cpu"]
    if cpu.get("temperature_c") is None:
        module = "k10temp" if cpu.get("vendor") == "AMD" else "coretemp"
        fixable = cpu.get("vendor") in ("AMD", "Intel") and not probe["system"].get("virtualization")
        fix = f" Run `sudo modprobe {module}`." if fixable and probe["system"].get("os") != "macOS" else ""
        yield Check(
            "note", "sensors", f"No CPU temperature, so CPU results may have throttle `unknown`.{fix}"
        )
    if cpu.get("energy_readable") is False:
        fix = "`sudo chmod a+r /sys/class/powercap/intel-rapl:*/energy_uj` opens it until a reboot."
        yield Check("note", "sensors", f"Only root may read the CPU's energy, as it is a side channel. {fix}")


def _amount(value: object, unit: str) -> str | None:
    return None if number(value) is None else f"{value:.0f} {unit}"


def _gib(value: object, suffix: str = "") -> str | None:
    size = number(value)
    return None if size is None else f"{size / GIB:.1f} GiB{suffix}"


def _join(*parts: object) -> str:
    return ", ".join(part for part in parts if part and isinstance(part, str))
