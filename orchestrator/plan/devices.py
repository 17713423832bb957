"""Which devices of a host a task runs on. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..inventory import Workload
from ..records import Json, Params

# The graphics inside ordinary Ryzen processors. Nobody means them unless --device says so.
_INTEGRATED = {
    f"gfx{n}" for n in ("902", "909", "90c", "1033", "1035", "1036", "1037", "1103", "1150", "1152")
}


@dataclass(frozen=True)
class Placement:
    cards: tuple[int, ...] = ()  # none for the CPU
    skipped: str | None = None  # why it does not apply
    failed: str | None = None  # why the card that it needs does not answer

    @property
    def device(self) -> str:
        return "gpu" + "+".join(map(str, self.cards)) if self.cards else "cpu"


def place(
    workload: Workload, params: Params, device: str, gpus: list[Json], warnings: Sequence[Json] = ()
) -> list[Placement]:
    """`device` is a value of --device, or a cell's own, such as gpu0+1. The rest is from the probe."""
    said = {warning["kind"]: warning["message"] for warning in warnings}
    if device == "auto":
        # A host whose driver is broken still has a GPU, and its CPU must not stand in for it.
        if workload.device == "cpu" or (workload.device == "any" and not gpus and "gpu-fault" not in said):
            return [Placement()]
        integrated = {
            gpu["index"] for gpu in gpus if workload.version and gpu.get("gfx_target") in _INTEGRATED
        }
        on_cards = [
            p for p in place(workload, params, "gpu", gpus, warnings) if integrated.isdisjoint(p.cards)
        ]
        return [Placement()] * (workload.also_cpu or not on_cards) + on_cards
    if device == "cpu":
        return [Placement(skipped=f"{workload.name} needs a GPU" if workload.device == "gpu" else None)]

    named = tuple(int(index) for index in device[3:].split("+")) if device[3:4].isdigit() else ()
    stand_in = named or (0,)
    if workload.device == "cpu":
        return [Placement(stand_in, f"{workload.name} runs only on the CPU")]
    if max(stand_in) >= len(gpus):
        if "gpu-fault" in said:
            return [Placement(stand_in, failed=said["gpu-fault"])]
        absent = f"the host has no gpu{max(stand_in)}" if gpus else "the host has no GPU"
        return [Placement(stand_in, said.get("gpu-hidden", absent))]
    count = params.get("gpus", 1)
    count = count if isinstance(count, int) and count > 0 else 1
    if len(named) == count:
        return [Placement(named)]

    by_model: dict[object, list[int]] = {}
    for gpu in gpus[stand_in[0] :]:
        by_model.setdefault((gpu["vendor"], gpu["name"], gpu["memory_bytes"]), []).append(gpu["index"])
    placements = []
    for cards in list(by_model.values())[: 1 if named else None]:
        sets = [tuple(cards[first : first + count]) for first in range(0, len(cards) - count + 1, count)]
        too_few = f"gpus={count} needs that many cards of one model, and the host has {len(cards)}"
        chosen = sets if device in ("each", "together") else sets[:1]
        placements += [Placement(cards) for cards in chosen] or [Placement((cards[0],), too_few)]
    return placements
