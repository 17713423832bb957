"""Hardware and software side by side. Only what is listed here leaves the probe."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from ..agent.protocol.probe import Probe
from ..records import Json, Machine
from .matrix import Matrix, Row
from .ranking import software
from .wording import dollars, number, size

VECTOR_UNITS = ("avx", "avx2", "avx512f", "avx512_bf16", "amx_bf16", "asimd", "sve", "sve2")


@dataclass
class Specs:
    """Hosts that are alike in every property share a place."""

    properties: list[str]
    machines: list[tuple[list[str], dict[str, str]]]
    usual: dict[str, str | None]  # the value that most hosts have, if one has a majority

    def stands_out(self, name: str, value: str) -> bool:
        return bool(value) and name != "Notes" and self.usual[name] != value


def compare(matrix: Matrix) -> Specs:
    rows = defaultdict(list)
    for row in matrix.rows:
        rows[row.host, row.label].append(row)
    alike = defaultdict(list)
    for (host, label), of_host in rows.items():
        if described := _describe(of_host):
            alike[tuple(described.items())].append(f"{host} ({label})" if label else host)
    machines = [(names, dict(described)) for described, names in alike.items()]
    order = list(_machine(Machine("")))
    properties = list(dict.fromkeys(name for _, described in machines for name in described))
    properties.sort(key=lambda name: (name == "Notes", order.index(name) if name in order else len(order)))
    usual: dict[str, str | None] = {}
    for name in properties:
        votes = Counter(described[name] for names, described in machines if name in described for _ in names)
        value, most = votes.most_common(1)[0]
        usual[name] = value if most * 2 > votes.total() else None
    return Specs(properties, machines, usual)


def _describe(rows: list[Row]) -> dict[str, str]:
    seen = max(rows, key=lambda row: (row.machine.probe is not None, row.newest.run.recency))
    used = defaultdict(set)
    for row in rows:
        for entry in row.entries.values():
            for name, value in software(entry).items():
                used[name].add(value)
    described = {name: ", ".join(sorted(values)) for name, values in sorted(used.items())}
    described.update({name: text for name, text in _machine(seen.machine).items() if text})
    return described if seen.machine.probe else {}


def _machine(machine: Machine) -> dict[str, str]:
    probe = machine.probe or Probe()
    cpu, memory, system = (probe.get(part) or {} for part in ("cpu", "memory", "system"))
    gpus = probe.get("gpus") or []
    total, usable = memory.get("total_bytes"), memory.get("usable_bytes")
    return {
        "CPU": cpu.get("model") or "",
        "Cores": _join(
            (cpu.get("sockets") or 1) > 1 and f"{cpu['sockets']} sockets",
            cpu.get("cores") and f"{cpu['cores']} cores",
            cpu.get("threads") and f"{cpu['threads']} threads",
            cpu.get("usable_threads") not in (None, cpu.get("threads")) and f"{cpu['usable_threads']} usable",
        ),
        "Vector units": _join(*(flag for flag in VECTOR_UNITS if flag in (cpu.get("isa") or []))),
        "FP64 peak": _join(cpu.get("peak_gflops") and f"{number(cpu['peak_gflops'], 3)} GFLOPS"),
        "Governor": cpu.get("governor") or "",
        "Memory": _join(
            total and size(total),
            usable and total and usable < 0.95 * total and f"{size(usable)} usable",
            memory.get("channels") and f"{memory['channels']} channels",
            memory.get("speed_mts") and f"{memory['speed_mts']} MT/s",
        ),
        "GPUs": _join(
            *(card if n == 1 else f"{n} x {card}" for card, n in Counter(map(_card, gpus)).items())
        ),
        "GPU driver": _join(*(gpu.get("driver") for gpu in gpus)),
        "GPU power limit": _join(
            *(f"{number(g['power_limit_w'])} W" for g in gpus if g.get("power_limit_w"))
        ),
        "PCIe at best": _join(*map(_link, gpus)),
        "System": _join(system.get("os"), system.get("arch"), system.get("virtualization")),
        "Kernel": system.get("kernel") or "",
        "Price": _join(
            machine.usd and dollars(machine.usd),
            machine.usd_per_hour and f"{dollars(machine.usd_per_hour)}/h",
        ),
        "Notes": machine.notes or "",
    }


def _card(gpu: Json) -> str:
    return (gpu.get("name") or "GPU") + (f" ({size(gpu['memory_bytes'])})" if gpu.get("memory_bytes") else "")


def _link(gpu: Json) -> str:
    pcie = gpu.get("pcie") or {}
    generation, width = pcie.get("max_generation"), pcie.get("max_width")
    return f"gen {generation} x{width}" if generation and width else ""


def _join(*parts: object) -> str:
    return ", ".join(dict.fromkeys(str(part) for part in parts if part))
