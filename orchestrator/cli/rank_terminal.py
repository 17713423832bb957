"""A ranking in the terminal, with the commands that lead on from it."""

import re
import shlex
from collections.abc import Iterator, Mapping
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from rich.cells import cell_len

from ..analysis.ranking import reruns, weights
from ..analysis.ranking.overview import Overview
from ..analysis.ranking.standings import Ranking
from ..paths import DEFAULT_INVENTORY, default_store, inventory_for_prices
from ..text import clean, listing, one_line
from . import rank_words
from .context import Workspace, out
from .layout import aligned
from .rank_words import Column
from .summary import tell

_WIDTH = 100


class Asked(NamedTuple):
    """The user's command, to offer others like it."""

    workspace: Workspace
    known: set[str]  # the workloads that have results
    hosts: str | None
    job: str | None
    hours: float | None

    def command(self, counted: Mapping[str, float]) -> str:
        options = {
            "--hosts": self.hosts,
            "--workloads": weights.spell(counted, self.known),
            "--job": self.job,
            "--hours-per-month": self.hours and f"{self.hours:g}",
        }
        return self._spelled("rank", self.workspace.inventory_path, options)

    def rerun(self, what: reruns.Rerun, hosts: list[str]) -> str:
        inventory = inventory_for_prices(self.workspace.store_dir, self.workspace.inventory_path)
        options = {"--hosts": ",".join(hosts), "--workloads": what.workload, "--label": what.label}
        return self._spelled("run", inventory, options) + " --quick" * what.quick

    def _spelled(self, command: str, inventory: Path, own: Mapping[str, object]) -> str:
        store = self.workspace.store_dir
        options = {
            "--inventory": inventory != DEFAULT_INVENTORY and inventory,
            "--store": store != default_store(inventory) and store,
            **own,
        }
        words = (word for option, value in options.items() if value for word in (option, str(value)))
        return f"  {clean(shlex.join(['orch', command, *words]))}"


def show(overview: Overview, asked: Asked) -> None:
    tell(asked.workspace, "\n".join(map(one_line, rank_words.opening(overview))), "bold", out)
    for heading, *rows in _tables(rank_words.columns(overview)):
        out.print(f"\n{heading}", style="bold")
        out.out("\n".join(rows))
    apart = [f"  {one_line(f'{_all(names)} ({lack})')}" for names, lack in rank_words.apart(overview)]
    _paragraph(list(map(one_line, rank_words.legend(overview))))
    _paragraph(list(map(one_line, rank_words.settings(overview))))
    _paragraph(["Not ranked, for lack of a result:", *apart] if apart else [])
    _paragraph([one_line(note.message) for note in overview.notes], "yellow")
    _paragraph(list(_next_steps(overview, asked)))


def _all(names: list[str]) -> str:
    return listing(names, len(names))


def _paragraph(lines: list[str], style: str | None = None) -> None:
    if lines:
        out.out("\n" + "\n".join(lines), style=style)


def _tables(groups: list[list[Column]]) -> list[list[str]]:
    """One table if it fits. The groups that do not fit go into further ones, beside the machines' names."""
    if not groups:
        return []
    tables = [groups[0]]
    for group in groups[1:]:
        if roomy := next((table for table in tables if _width(table + group) <= _WIDTH), None):
            roomy += group
        else:
            tables.append([groups[0][1], *group])
    return list(map(_lines, tables))


def _width(table: list[Column]) -> int:
    return sum(2 + max(map(cell_len, [column.heading, *column.cells])) for column in table) - 2


def _lines(table: list[Column]) -> list[str]:
    """Without the rows that have only a name."""
    rows = [list(row) for row in zip(*(column.cells for column in table), strict=True)]
    return aligned([[column.heading for column in table], *compress(rows, (any(row[1:]) for row in rows))])


def _next_steps(overview: Overview, asked: Asked) -> Iterator[str]:
    found = overview.ranking
    if behind := reruns.of(found):
        yield "To bring every host up to the latest version:"
        yield from (asked.rerun(*each) for each in behind.items())
    if wider := found.wider:
        yield "To rank more hosts, by fewer workloads:"
        yield asked.command({name: found.weights[name] for name in wider})
    if left_out := [name for name, reason in found.left_out.items() if reason.kind != "no-result"]:
        yield "To count a workload that is left out, name it:"
        soundest = min(left_out, key=lambda name: found.left_out[name].kind != "rare")
        yield asked.command({**found.weights, soundest: 1})
    for other in overview.others:
        yield one_line(rank_words.other_group(other))
        hosts = _pattern(other) if _has_namesakes(other, overview) else asked.hosts
        yield asked._replace(hosts=hosts, job=None).command(other.weights)


def _has_namesakes(ranking: Ranking, overview: Overview) -> bool:
    """Whether another group has a workload of the same name, as a table may."""
    rest = (each for each in (overview.ranking, *overview.others) if each is not ranking)
    return any(name in each.weights or name in each.left_out for each in rest for name in ranking.weights)


def _pattern(ranking: Ranking) -> str:
    """For its hosts. A table's names may hold what a pattern would take for syntax."""
    hosts = dict.fromkeys(standing.entrant.state.host for standing in ranking.standings)
    return ",".join(re.sub(r"^[!@]|[,\[\]]", "?", host) for host in hosts)
