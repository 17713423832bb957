"""Linpack as a share of what the processor could do in theory."""

from ..agent.protocol.samples import reading
from ..records import Cell
from . import nodes, sampled
from .results import Result


def share(cell: Cell) -> float | None:
    """The cell's share of the FP64 peak of the cores that it used, at their top clock, if that is known."""
    if cell.workload != "linpack" or cell.device != "cpu" or cell.params.get("precision", "fp64") != "fp64":
        return None
    cpu, value = sampled.probe(cell).cpu, Result(cell).value
    peak, cores = cpu.peak_gflops, cpu.usable_cores
    if not value or not peak or not cores:
        return None
    threads = reading(cell.details.get("threads")) or cores
    if threads < cores:
        if cpu.efficiency_cores:
            return None  # its cores are unequal
        peak *= threads / cores
    if any(warning.kind == "unlike-nodes" for trial in cell.trials for warning in trial.warnings):
        return None
    peak *= nodes.count(cell)
    return value / peak if 0 < value <= peak else None  # above it, the peak is wrong
