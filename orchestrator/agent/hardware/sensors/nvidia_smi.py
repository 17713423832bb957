"""Asks nvidia-smi for CSV and reads its answers, for the probe and for the sampler."""

from __future__ import annotations

import os
import re
import shutil
from typing import Dict

from ... import tools

Row = Dict[str, str]  # by field; a field with no value is absent

OLD_REASONS, NEW_REASONS = "clocks_throttle_reasons.active", "clocks_event_reasons.active"
# A header gives the canonical name, not the alias that was asked for.
ALIASES = {"clocks.current.sm": "clocks.sm", NEW_REASONS: OLD_REASONS}
MISSING = re.compile(r"\[.*\]|N/A|ERR!|Unknown Error|Not Supported|GPU is lost|GPU requires reset|")
FAULT = re.compile(r"Unable to determine the device handle.*|.*GPU (?:is lost|requires reset).*")


def program() -> str | None:
    # WSL keeps it in a folder that an SSH session's PATH lacks.
    return shutil.which("nvidia-smi", path=os.environ.get("PATH", os.defpath) + ":/usr/lib/wsl/lib")


def command(fields: list[str], cards: list[str] | None = None) -> list[str]:
    only = ["-i", ",".join(cards)] if cards else []
    return [program() or "nvidia-smi", "--query-gpu=" + ",".join(fields), "--format=csv,nounits", *only]


class Table:
    """Turns lines into rows. Error messages come mixed in with them."""

    def __init__(self, fields: list[str]) -> None:
        self.fields = [ALIASES.get(field, field) for field in fields]

    def row(self, line: str) -> Row | None:
        cells = [cell.strip() for cell in line.split(",")]
        if "uuid" in cells or "pci.bus_id" in cells:
            names = [cell.split(" [")[0] for cell in cells]
            self.fields = [ALIASES.get(name, name) for name in names]
            return None
        extra = len(cells) - len(self.fields)
        if extra > 0 and "name" in self.fields:  # a comma in the name is not quoted
            at = self.fields.index("name")
            cells[at : at + extra + 1] = [", ".join(cells[at : at + extra + 1])]
        if len(cells) != len(self.fields):
            return None
        row = {name: cell for name, cell in zip(self.fields, cells) if not MISSING.fullmatch(cell)}
        return row if "uuid" in row or "pci.bus_id" in row else None


def parse(text: str, fields: list[str]) -> list[Row]:
    whole_lines = text.split("\n")[:-1]  # a line cut short might end in half a number
    return [row for row in map(Table(fields).row, whole_lines) if row]


def number(row: Row, field: str) -> float | None:
    match = re.fullmatch(r"(-?[0-9]{1,12}(?:\.[0-9]+)?)(?: ?(?:%|W|MHz|MiB|C))?", row.get(field, ""))
    return float(match[1]) if match else None


def bus_id(text: str | None) -> str | None:
    """A PCI address as sysfs writes it."""
    match = re.search(r"([0-9a-f]{4,8}):([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", (text or "").lower())
    return f"{int(match[1], 16):04x}:{match[2]}" if match else None


def supported(fields: list[str], complaint: str) -> list[str]:
    """One unknown field fails a whole query. After such a complaint: the fields that this driver has."""
    if "not a valid field" not in complaint:
        return fields
    offered = set(re.findall(r'"([\w.]+)"', tools.run([command([])[0], "--help-query-gpu"]).text))
    refused = set(re.findall(r'Field "([\w.]+)"', complaint))
    if "uuid" in offered:  # else that was no list of fields, but another complaint
        refused.update(set(fields) - offered)
    renamed = [NEW_REASONS if field == OLD_REASONS and field in refused else field for field in fields]
    return [field for field in renamed if field not in refused]


def query(fields: list[str], cards: list[str] | None = None) -> tuple[list[Row], tools.Output]:
    output = tools.run(command(fields, cards))
    for _ in fields:
        fewer = supported(fields, output.text)
        if fewer == fields:
            break
        fields = fewer
        output = tools.run(command(fields, cards))
    return parse(output.text, fields), output


def processes() -> list[tuple[str, int, float]]:
    """Who computes on which card: its UUID, the process id and the MiB it holds."""
    argv = [command([])[0], "--query-compute-apps=gpu_uuid,pid,used_memory", "--format=csv,noheader,nounits"]
    found = re.findall(r"(?m)^(GPU-\S+), *([0-9]+), *([0-9]+)", tools.run(argv, 5).text)
    return [(uuid, int(pid), float(mib)) for uuid, pid, mib in found]
