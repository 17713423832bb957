from collections import Counter
from collections.abc import Iterator
from typing import Annotated

import typer

from ..analysis.table_runs import when
from ..records import Run
from ..store import Store, edits, history, origin, renaming
from ..store.ongoing import LAUNCHED, Ongoing
from ..text import clean, commas, moment, run_list
from . import drained, summary
from .context import Workspace, err, out

app = typer.Typer()
_UNATTENDED = ("detached", "interrupted")


@app.command()
def runs(
    ctx: typer.Context,
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="A run's number, or `last`.")] = None,
) -> None:
    """List the runs in the store, oldest first; or show one, and where its collected files are."""
    workspace: Workspace = ctx.obj
    if run is None:
        _list(workspace)
    else:
        _show(workspace, workspace.store().run_named(run))
    drained.warn(workspace)


def _list(workspace: Workspace) -> None:
    store = workspace.store()
    if not (found := store.runs()):
        err.print("No runs yet. Start one with `orch run --quick`.")
        return
    table = summary.plain_table("run", "started", "state", "hosts", "cells", "notes")
    unattended, retried, verified = [], history.retried_runs(store), history.verifying_runs(store)
    first_looks = history.first_looks(store)
    for run in found:
        ongoing = Ongoing(store, run)
        hosts, statuses = ongoing.tally()
        if (state := _state(ongoing)) in _UNATTENDED:
            unattended.append(ongoing)
        table.add_row(
            run.name,
            when(run),
            state,
            str(hosts),
            ", ".join(f"{amount} {status}" for status, amount in Counter(statuses).most_common()),
            _notes(run, retried, verified, first_looks),
        )
    out.print(table, soft_wrap=False)
    for advice in filter(None, map(summary.way_on, unattended)):
        summary.tell(workspace, advice)


def _show(workspace: Workspace, run: Run) -> None:
    store = workspace.store()
    ongoing, cells = Ongoing(store, run), store.cells(run)
    state, retried = _state(ongoing), history.retried_runs(store)
    notes = _notes(run, retried, history.verifying_runs(store), history.first_looks(store))
    heading = commas(f"Run {run.name}", f"started {when(run)}", state, notes)
    out.print(heading, style="bold")
    for line in _afterwards(store, run, retried):
        summary.tell(workspace, line, console=out)
    variants = summary.show(workspace, run, cells)
    if versions := dict.fromkeys(f"{cell.workload} {cell.version}" for cell in cells):
        out.print(clean(f"Versions: {commas(*versions)}"))
    summary.mention_bill(run)
    if state in _UNATTENDED and (advice := summary.way_on(ongoing)):
        summary.tell(workspace, advice)
    summary.print_verdicts(variants)


def _afterwards(store: Store, run: Run, retried: dict[int, Run]) -> Iterator[str]:
    """What has become of a run since it was made."""
    if run.hidden:
        yield f"Its results count nowhere. `orch store unhide {run.name}` brings them back."
    if retries := [each for each in store.runs() if each.id in retried and retried[each.id].id == run.id]:
        yield f"Retried in {run_list([each.name + ' (hidden)' * each.hidden for each in retries])}."
    if labels := edits.former_labels(store, run):
        yield f"Former labels: {commas(*map(repr, labels))}."
    for each in renaming.history(store):
        if run.id in each.runs:
            yield f"{each.old} was renamed to {each.new} on {moment(each.time)}."
    if not (run.finished or run.source) and (source := origin.of(store, run.id)):
        yield f"{source.words}, before this run had ended."


def _notes(run: Run, retried: dict[int, Run], verified: set[int], first_looks: dict[int, Run]) -> str:
    repeated = retried.get(run.id)
    retry = f"retry of {repeated.name}" if repeated else run.retry_of_uid and "retry"
    kinds = (
        run.suite and f"suite {run.suite}",
        run.id in first_looks and f"second look at {first_looks[run.id].name}",
        run.ab and "ab",
        run.id in verified and "verify",
        run.quick and "quick",
    )
    return clean(commas(run.hidden and "hidden", run.label, retry, *kinds, run.source))


def _state(ongoing: Ongoing) -> str:
    if ongoing.run.source:
        return "imported"
    if ongoing.unfinished():
        if origin.keeper(ongoing.store, ongoing.run):
            return "unfinished"  # only the store that this is a backup of knows more
        if ongoing.is_controlled():
            return "running"
        return "detached" if LAUNCHED in ongoing.unfinished().values() else "interrupted"
    return "cancelled" if ongoing.cancelled else "finished"
