"""Asks nvidia-smi for CSV and reads its answers, for the probe and for the sampler."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Dict

from .. import programs

if TYPE_CHECKING:
    from ...tools import Output

Row = Dict[str, str]  # by field; a field with no value is absent

OLD_REASONS, NEW_REASONS = "clocks_throttle_reasons.active", "clocks_event_reasons.active"
# A header gives the canonical name, not the alias that was asked for.
ALIASES = {"clocks.current.sm": "clocks.sm", NEW_REASONS: OLD_REASONS}
MISSING = {"", "N/A", "ERR!", "Unknown Error", "Not Supported", "GPU is lost", "GPU requires reset"}


def program() -> str | None:
    return programs.find("nvidia-smi", "/usr/lib/wsl/lib")


def faults(text: str) -> list[str]:
    """The lines that tell of a lost card."""
    return re.findall(r"Unable to determine the device handle.*|.*GPU (?:is lost|requires reset).*", text)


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
        row = {
            name: cell
            for name, cell in zip(self.fields, cells)
            if cell not in MISSING and cell[0] + cell[-1] != "[]"
        }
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
    """The fields that this driver has, if it complained of one. One unknown field fails a whole query."""
    if "not a valid field" not in complaint:
        return fields
    offered = set(re.findall(r'"([\w.]+)"', programs.run([command([])[0], "--help-query-gpu"]).text))
    refused = set(re.findall(r'Field "([\w.]+)"', complaint))
    if "uuid" in offered:  # else that was no list of fields, but another complaint
        refused.update(set(fields) - offered)
    renamed = [NEW_REASONS if field == OLD_REASONS and field in refused else field for field in fields]
    return [field for field in renamed if field not in refused]


def query(fields: list[str], cards: list[str] | None = None) -> tuple[list[Row], Output]:
    output = programs.run(command(fields, cards))
    for _ in fields:
        fewer = supported(fields, output.text)
        if fewer == fields:
            break
        fields = fewer
        output = programs.run(command(fields, cards))
    return parse(output.text, fields), output


def processes() -> list[tuple[str, int, float]]:
    """Each process that computes on a card: the card's UUID, the process id and the MiB that it holds."""
    argv = [command([])[0], "--query-compute-apps=gpu_uuid,pid,used_memory", "--format=csv,noheader,nounits"]
    found = re.findall(r"(?m)^(GPU-\S+), *([0-9]+), *([0-9]+)", programs.run(argv, 5).text)
    return [(uuid, int(pid), float(mib)) for uuid, pid, mib in found]
