"""What `--markdown` prints: a post for a forum or a pull request."""

import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from ..analysis import nodes, software, table_runs, targets
from ..exchange import markdown
from ..inventory import Inventory
from ..records import IMPORTED, Cell, model_of
from ..redact import Secrets
from ..report.matrix import has_history, is_dated
from ..report.privacy.names import Names
from ..text import clean, commas, count, memory_size, short_version

_HOME = re.compile(r"(?:(?<=/home/)|(?<=/Users/))[\w.-]+|(?<=~)[^\W\d][\w.-]*(?=/)")
_WORD = re.compile(r"[\w-]+(?:\.[\w-]+)*")


class Post:
    """Takes plain text. It hides the secrets, addresses and user names in it, and escapes it."""

    def __init__(self, cells: list[Cell], inventory: Inventory | None, others: Iterable[Cell] = ()) -> None:
        """`cells` are those that the post shows, and `others` any whose hosts it may name besides."""
        known = [*cells, *others]
        self._names = Names(inventory, slurm_nodes=())
        self._names.learn(known)
        for cell in known:
            if is_dated(cell):  # a table's row is no address, whatever its name looks like
                self._names.host(cell.host)
        self._cells = cells
        self._secrets = inventory.secrets() if inventory else Secrets.for_sharing()
        self._blocks: list[str] = []

    def title(self, text: str) -> None:
        self._blocks.append(f"**{markdown.escape(self._public(text))}**")

    def paragraph(self, text: str) -> None:
        self._blocks.append(markdown.paragraph(self._public(text)))

    def table(
        self, headings: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[str] = ()
    ) -> None:
        """A column that is empty throughout is left out. `right` names those that hold numbers."""
        rows = list(rows)
        used = [i for i in range(len(headings)) if any(row[i] for row in rows)]
        first, *others = ([self._public(row[i]) for i in used] for row in (headings, *rows))
        if used:
            self._blocks.append(markdown.table(first, others, [self._public(name) for name in right]))

    def machines(self) -> None:
        """The hardware, software and dates of each machine, and the versions of the workloads."""
        alike, versions = defaultdict(list), defaultdict(set)
        for cell in self._cells:
            if cell.values:
                alike[targets.name(cell), hardware(cell)].append(cell)
                if cell.version != IMPORTED:
                    versions[cell.workload].add(short_version(cell.version))
        rows = [[*key, _software(cells), _dates(cells)] for key, cells in alike.items()]
        self.table(["Machine", "Hardware", "Software", "Measured"], rows)
        if versions:
            listed = (f"{name} {' and '.join(sorted(found))}" for name, found in versions.items())
            self.paragraph(f"Workload versions: {', '.join(listed)}.")

    def print(self) -> None:
        sys.stdout.buffer.write(("\n\n".join(self._blocks) + "\n").encode(errors="replace"))

    def _public(self, text: str) -> str:
        names = self._names
        text = names.in_text(self._secrets.text(clean(text)))
        text = _HOME.sub(lambda user: names.stand_in("name", user[0]), text)
        return _WORD.sub(lambda w: names.stand_in("name", w[0]) if names.is_known(w[0]) else w[0], text)


def hardware(cell: Cell) -> str:
    """What a cell was measured on: its cards, and then its host's CPU and memory."""
    if not (probe := cell.machine.probe):
        return ""
    cards, cores = probe.cards(cell.gpu_indexes), probe.cpu.usable_cores or probe.cpu.cores
    sizes = commas(*(card.memory_bytes and memory_size(card.memory_bytes) for card in cards))
    memory = probe.memory.usable_bytes or probe.memory.total_bytes
    parts = [
        cards and model_of(cell.machine, cell.device) + (f" ({sizes})" if sizes else ""),
        probe.cpu.model,
        cores and count(cores, "core"),
        memory and f"{memory_size(memory)} RAM",
    ]
    return (f"{spanned} nodes, the first with " if (spanned := nodes.count(cell)) > 1 else "") + commas(
        *parts
    )


def _software(cells: list[Cell]) -> str:
    used = software.merged(software.versions(cell, cell.details) for cell in cells)
    systems = (cell.machine.probe.system.os for cell in cells if cell.machine.probe)
    return commas(*systems, *(f"{name} {' and '.join(found)}" for name, found in used.items()))


def _dates(cells: list[Cell]) -> str:
    days = sorted(table_runs.day_of(cell.run) for cell in cells if has_history(cell))
    return " to ".join(dict.fromkeys([days[0], days[-1]])) if days else "unknown (imported)"
