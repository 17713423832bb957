"""One offline HTML report from the store."""

import gc
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from .. import health
from ..analysis.nodes import names as nodes_of
from ..errors import BadInput, OrchError
from ..records import Run
from ..store import Store
from ..text import listing, moment
from . import layout, page
from .matrix import is_dated
from .privacy import Scrubber

if TYPE_CHECKING:
    from ..inventory import Inventory


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Nearly all that a report loads stays in use, and searching it over and over is slow."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_without_garbage_collection()
def write(
    store: Store,
    out: Path,
    *,
    inventory: "Inventory | None" = None,
    hosts: list[str] | None = None,
    run: Run | None = None,
    since: float | None = None,
    baseline: str | None = None,
    anonymize: bool = False,
) -> int:
    """Replaces `out` in one step, so that no reader gets half a page. Returns how many cells it shows."""
    # Findings are about the fleet today, which a report of one run is not.
    findings = health.findings(store, inventory, hosts) if run is None else None
    cells = store.cells(run=run, hosts=hosts, since=since)
    matrix = layout.build(cells)
    store.load_traces(list({entry.cell.id: entry.cell for entry in matrix.entries}.values()))
    limits = [
        run and f"run {run.name}",
        hosts is not None and f"hosts {listing(hosts)}",
        since is not None and f"since {moment(since)}",
    ]
    scope = ", ".join(limit for limit in limits if limit)
    checked = health.inventory_entries(store, inventory) if inventory else None
    unchecked = [
        row.host
        for row in matrix.rows
        if checked is not None and row.host not in checked and is_dated(row.newest)
    ]
    machines = {id(cell.machine): cell.machine for cell in cells}.values()
    node_names = {name for cell in cells for name in nodes_of(cell)} if anonymize else set()
    scrubber = Scrubber(machines, inventory, anonymize, node_names)
    _replace(out, page.render(matrix, cells, findings, unchecked, baseline, scope, scrubber))
    return len(matrix.entries)


def _replace(out: Path, html: str) -> None:
    target = out.resolve()  # through a link, not over it
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        if target.exists() and not target.is_file():
            raise BadInput(f"{out} is not a file. Give --out a file name, such as reports/index.html.")
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(html, encoding="utf-8")
        if target.exists():
            draft.chmod(target.stat().st_mode)
        os.replace(draft, target)
    except OSError as error:
        raise OrchError(f"Cannot write {out}: {error.strerror}. Choose another place with --out.") from error
    finally:
        with suppress(OSError):
            draft.unlink()
