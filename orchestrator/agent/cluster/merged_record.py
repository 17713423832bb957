"""One journal record out of what each node of a team made of a trial."""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple

from ..job.events import is_number

_SLOWER_BY = 1.1  # than the fastest node, to be worth a warning
_MOST_SAMPLE_BYTES = 6 << 20  # the controller refuses a record of 8 MB
_MOST_LOG_BYTES = 200_000
_ECHO = re.compile(r"Connection (reset|closed)|by peer|Broken pipe|DistNetworkError|NCCL error", re.I)


class Part(NamedTuple):
    name: str
    probe: dict[str, Any]
    record: dict[str, Any]


def merge(parts: list[Part], by_ending: list[str]) -> dict[str, Any]:
    """The first node's record with the others' added. `by_ending` has the names in the order they ended."""
    record = {"details": {}, "warnings": [], "trace": {"samples": {}, "log": ""}, **parts[0].record}
    trace, others = record["trace"], parts[1:]
    trace["samples"]["nodes"] = {
        part.name: _samples(part, _MOST_SAMPLE_BYTES // len(others)) for part in others
    }
    for name, _, theirs in others:
        if log := theirs.get("trace", {}).get("log"):
            trace["log"] += f"\n== {name}\n{log[-min(20_000, _MOST_LOG_BYTES // len(others)) :]}"
        record["warnings"] += [
            {**warning, "message": f"{name}: {warning['message']}"} for warning in theirs.get("warnings", [])
        ]
    record["details"]["node_names"] = [part.name for part in parts]
    _name_the_slowest(record, parts)
    _warn_of_unlike_nodes(record, parts)
    if faults := [part for part in parts if part.record["status"] != "ok"]:
        cause = min(faults, key=lambda part: (_distance_from_cause(part.record), by_ending.index(part.name)))
        record.update(status=cause.record["status"], reason=_reason(cause), value=None)
    return record


def _samples(part: Part, most_bytes: int) -> dict[str, Any]:
    """Of the probe, only what the verdicts read: it is stored with every trial."""
    cpu = {k: v for k, v in part.probe["cpu"].items() if k not in ("isa", "usable_cpus", "numa_cpus")}
    probe = {"cpu": cpu, "memory": part.probe["memory"], "gpus": part.probe["gpus"]}
    samples = part.record.get("trace", {}).get("samples", {})
    if len(json.dumps([probe, samples], separators=(",", ":"))) > most_bytes:
        message = "There are too many nodes to keep their samples, so throttling is unknown."
        probe, samples = {}, {"warnings": [{"kind": "sensor", "device": "cpu", "message": message}]}
    return {"probe": probe, "span": part.record.get("span"), "samples": samples}


def _name_the_slowest(record: dict[str, Any], parts: list[Part]) -> None:
    """By the time that a node's step takes when it waits for no other."""
    seconds = {part.name: part.record.get("details", {}).get("node_step_seconds") for part in parts}
    if all(is_number(value) and value > 0 for value in seconds.values()):
        slowest = max(seconds, key=seconds.__getitem__)
        record["details"].update(node_step_seconds=seconds, slowest_node=slowest)
        if (factor := seconds[slowest] / min(seconds.values())) > _SLOWER_BY:
            message = f"{slowest} takes {factor:.2f} times as long for a step as the fastest node."
            record["warnings"].append({"kind": "slow-node", "message": message})


def _warn_of_unlike_nodes(record: dict[str, Any], parts: list[Part]) -> None:
    def hardware(part: Part) -> str:
        cpu, cards = part.probe["cpu"], [str(gpu["name"]) for gpu in part.probe["gpus"]]
        return ", ".join([f"{cpu['usable_cores']} cores of {cpu['model']}", *cards])

    if odd := next((part for part in parts if hardware(part) != hardware(parts[0])), None):
        message = f"The hardware shown is {parts[0].name}'s, and {odd.name} has other: {hardware(odd)}."
        record["warnings"].append({"kind": "unlike-nodes", "message": message})


def _distance_from_cause(record: dict[str, Any]) -> int:
    """When a rank dies, the others lose their connections to it, or are stopped by us."""
    if record["status"] == "cancelled":
        return 3
    return 0 if record.get("lost") else 2 if _ECHO.search(record["reason"]) else 1


def _reason(part: Part) -> str:
    record = part.record
    if record.get("lost"):
        return record["reason"]
    killed = re.search(r"Root Cause.*?Signal \d+ \((\w+)\)", record.get("trace", {}).get("log", ""), re.S)
    if killed and record["reason"].startswith("exit status"):  # torchrun's own, which says nothing
        return f"on {part.name}: a rank was killed by {killed.group(1)}"
    return f"on {part.name}: {record['reason']}"
