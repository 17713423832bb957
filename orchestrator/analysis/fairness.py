"""Whatever, besides throttling, makes a number unfair to its machine."""

from collections.abc import Iterator

from ..records import Cell, Json
from ..text import clean
from . import sampled
from .sampled import BUSY_GPU_PCT, Window, known, listing, mapping, number

STEAL_PCT = 3
SWAP_MIB_PER_S = 1
SHORTEST_S = 1  # a shorter span is too easily filled by a container starting

Found = Iterator[tuple[str, str]]


def warnings(cell: Cell) -> list[Json]:
    windows, devices = sampled.windows(cell), sampled.devices(cell)
    found = [*_from_probe(cell), *_from_sampler(cell, devices), *_company(cell, windows)]
    if cell.gpu_indexes:
        found += _narrow_links(cell, windows, devices)
    elif cell.trials:
        found += [*settings(mapping(cell.machine.probe)), *_stray_gpu_use(cell, windows)]
    return [{"kind": kind, "message": clean(message)} for kind, message in dict.fromkeys(found)]


def settings(probe: Json) -> Found:
    """What slows every CPU result of a host."""
    cpu, memory = mapping(probe.get("cpu")), mapping(probe.get("memory"))
    governor, preference = cpu.get("governor"), cpu.get("energy_preference")
    # With these drivers "powersave" is the ordinary setting and does reach the top clock.
    adaptive = cpu.get("frequency_driver") in ("intel_pstate", "amd-pstate-epp", "amd_pstate_epp")
    thrifty = preference in ("power", "balance_power")
    if governor in ("powersave", "conservative") and (thrifty or not adaptive):
        also = f", with the energy preference {preference}" if thrifty else ""
        fix = "Run `sudo cpupower frequency-set -g performance`."
        yield "governor", f"The CPU's governor is {governor}{also}, which holds its clock down. {fix}"
    used, most = number(memory.get("channels")), number(memory.get("max_channels"))
    if used and (used == 1 or (most and used < most)):
        filled = f"{used:g} of {most:g} memory channels" if most and used < most else "one memory channel"
        yield "memory-channels", f"The host uses only {filled}, which slows memory-bound work."


def _from_probe(cell: Cell) -> Found:
    """A broken driver must not pass for a host without cards. Hidden ones explain a cell that never ran."""
    for said in map(mapping, listing(mapping(cell.machine.probe).get("warnings"))):
        if said.get("kind") == "gpu-fault" or (said.get("kind") == "gpu-hidden" and not cell.trials):
            yield said["kind"], str(said.get("message"))[:500]


def _from_sampler(cell: Cell, devices: list[str]) -> Found:
    """One of each kind for each device. A stranger on a card that we did not use is no matter."""
    first: dict[tuple[str, str], str] = {}
    for trial in cell.trials:
        for said in map(mapping, listing(mapping(trial.samples).get("warnings"))):
            kind, device, message = said.get("kind"), said.get("device"), said.get("message")
            if isinstance(kind, str) and isinstance(message, str) and (kind != "shared" or device in devices):
                first.setdefault((clean(kind[:40]), str(device)), message[:500])
    return ((kind, message) for (kind, _), message in first.items())


def _company(cell: Cell, windows: list[Window]) -> Found:
    cpu = sampled.part(cell, "cpu")
    threads = number(cpu.get("usable_threads")) or 1
    # Work on a card needs few CPUs, so it takes more company to matter.
    tolerated = max(0.5, (0.5 if cell.gpu_indexes else 0.03) * threads)
    if (others := _worst_trial(windows, "others_cores", tolerated)) is not None:
        yield (
            "shared",
            f"The machine was not ours alone: other processes used {others:.1f} CPUs during a trial.",
        )
    elif (others := max((w.before("cpu", "others_cores") or 0 for w in windows), default=0)) > 2 * tolerated:
        yield "shared", f"The machine was not ours alone: others used {others:.1f} CPUs just before a trial."
    if (steal := _worst_trial(windows, "steal_pct", STEAL_PCT)) is not None:
        yield "steal", f"The hypervisor gave {steal:.0f} % of this guest's CPU time to others during a trial."
    if (swap := _worst_trial(windows, "swap_mib_per_s", SWAP_MIB_PER_S)) is not None:
        yield (
            "swap",
            f"The host swapped {swap:.0f} MiB a second during a trial. Free memory, or use a smaller size.",
        )


def _worst_trial(windows: list[Window], series: str, tolerated: float) -> float | None:
    long_enough = (window for window in windows if window.stop - window.start >= SHORTEST_S)
    means = known(sampled.mean(window, "cpu", series, above=tolerated) for window in long_enough)
    return max(means) if means and max(means) > tolerated else None


def _narrow_links(cell: Cell, windows: list[Window], devices: list[str]) -> Found:
    for device in devices:
        most = number(mapping(sampled.part(cell, device).get("pcie")).get("max_width"))
        # An idle card narrows its link to save power, so only the widest seen under load counts.
        widest = max(
            (max(filter(None, w.column(device, "pcie_width")), default=0) for w in windows), default=0
        )
        if most and 0 < widest < most and _was_busy(windows, device):
            advice = "Check its slot and riser; copies to and from it are slower."
            yield (
                "pcie",
                f"{device} ran on a PCIe link of x{widest:.0f}, though it can do x{most:.0f}. {advice}",
            )


def _was_busy(windows: list[Window], device: str) -> bool:
    loads = known(load for window in windows for load in window.column(device, "load_pct"))
    return not loads or max(loads) >= BUSY_GPU_PCT


def _stray_gpu_use(cell: Cell, windows: list[Window]) -> Found:
    for card, load in list(sampled.stray_cards(cell, windows).items())[:1]:
        advice = "If the command uses it, this is not a CPU's result: run it with --device gpu."
        yield "gpu-used", f"{card} was up to {load:.0f} % busy during this CPU trial. {advice}"
