"""`orch store`: mend and back up the results."""

import shlex
import signal
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from ..errors import BadInput
from ..records import Machine, Run, device_name, model_of
from ..store import Store, edits, history, origin, renaming
from ..store.database import has_store
from ..store.ongoing import Ongoing
from ..text import clean, commas, count, dollars, listing, moment, one_line, run_list
from .context import Workspace, err, out
from .summary import tell, with_places

app = typer.Typer(no_args_is_help=True)

RunName = Annotated[str, typer.Argument(metavar="RUN", help="A number from `orch runs`, or `last`.")]


@app.callback()
def store() -> None:
    """Hide, label, rename and back up results. Nothing is deleted."""


@app.command()
def hide(ctx: typer.Context, run: RunName) -> None:
    """Leave a run out of every ranking, report and finding. Its results and logs are kept."""
    from ..health import accepted

    store = _existing(ctx.obj)
    if (chosen := store.run_named(run)).hidden:
        out.print(f"Run {chosen.name} is hidden already.")
        return
    edits.set_hidden(store, chosen, True)
    tell(
        ctx.obj,
        f"Run {chosen.name} is hidden. `orch store unhide {chosen.name}` brings it back.",
        console=out,
    )
    _mention_newer_import(store, run, chosen)
    if not (chosen.finished or chosen.source or origin.keeper(store, chosen)):
        tell(ctx.obj, f"It has not ended, and goes on. `orch cancel {chosen.name}` stops it.")
    if chosen.bill_usd:
        err.print(f"Its rentals, about {dollars(chosen.bill_usd)}, stay among the report's bills.")
    if retries := [retry.name for retry in _retries(store, chosen) if not retry.hidden]:
        err.print(f"It was repeated in {run_list(retries)}, which this does not hide.")
    if (first := history.first_looks(store).get(chosen.id)) and not first.hidden:
        err.print(f"It was a second look at run {first.name}, whose results now count again.")
    if targets := accepted.resting_on(store, chosen.id):
        err.print(clean(f"{listing(targets, 5)}: accepted in this run, and so not while it is hidden."))


@app.command()
def unhide(ctx: typer.Context, run: RunName) -> None:
    """Let a hidden run count again. `last` is the newest hidden run."""
    store = _existing(ctx.obj)
    hidden = [each for each in store.runs() if each.hidden]
    if not (chosen := hidden[-1] if run == "last" and hidden else store.run_named(run)).hidden:
        out.print(f"Run {chosen.name} is not hidden.")
        return
    edits.set_hidden(store, chosen, False)
    out.print(f"Run {chosen.name} counts again.")


@app.command()
def label(
    ctx: typer.Context,
    run: RunName,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The state of the hosts; '' for no label.")],
) -> None:
    """Give a run the label that `orch run --label` would have."""
    store = _existing(ctx.obj)
    chosen, new = store.find_run(run), one_line(text) or None
    old = chosen.label
    edits.set_label(store, chosen, new)
    said = f"Run {chosen.name} has " + (f"the label {new!r}" if new else "no label")
    out.print(clean(f"{said}, in place of {old!r}." if old and old != new else f"{said}."))
    if retries := [retry.name for retry in _retries(store, chosen) if retry.label != new]:
        err.print(f"It was repeated in {run_list(retries)}, which this does not label.")
    _mention_newer_import(store, run, chosen)
    if stay := _accepted_under(store, chosen, old):
        tell(
            ctx.obj, f"What was accepted of {listing(stay)} stays with that label. See `orch check --accept`."
        )


@app.command()
def rename_host(
    ctx: typer.Context,
    old: Annotated[str, typer.Argument(metavar="OLD", help="A host, group or cluster in the store.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="Its name now, which may have results.")],
) -> None:
    """Give all of a host's results another name. The same command with NEW and OLD swapped undoes it."""
    from ..health import accepted
    from ..schedule import alerts

    store = _existing(ctx.obj)
    _check_name(store, old, new)
    try:
        _refuse_drained(store, old)
        done = renaming.rename(store, old, new, [accepted.rename_host, alerts.rename_host])
    except BadInput as error:
        raise BadInput(with_places(str(error), ctx.obj)) from None
    runs, others = count(len(done.runs), "run"), count(len(done.others), "run")
    if done.undid:
        out.print(clean(f"The renaming of {moment(done.undid.time)} is undone: {new} has its {runs} again."))
        err.print(clean(f"{old} keeps its own {others}. Repeat the command to rename those too."))
        return
    joined = f", and one history with the {others} that {new} had" if done.others else ""
    out.print(clean(f"{old} is now {new} in {runs}{joined}."))
    if done.both:
        err.print(f"Both names stay in {run_list([run.name for run in done.both])}.")
    if left := [run.name for run in done.runs if new in Ongoing(store, run).abandoned_hosts()]:
        err.print(f"The host was given up at work in {run_list(left)}. `orch cancel` can no longer stop it.")
    if difference := _difference(store, new, done):
        err.print(clean(f"warning: they seem to be two machines: {difference}."), style="yellow")
    tell(ctx.obj, f"`orch store rename-host {shlex.join([new, old])}` undoes this.")
    if _is_in_inventory(ctx.obj, old):
        err.print(
            clean(f"The inventory still has {old}. Rename it there, or its next run begins a new history.")
        )


@app.command()
def backup(
    ctx: typer.Context, folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")]
) -> None:
    """Copy the store, also during a run. `--store DIR` opens the copy."""
    from ..rentals import ledger
    from ..store.backup import write

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)  # so that nothing half-made is left
    write(_existing(ctx.obj), folder)
    with closing(Store(folder)) as copy:
        runs, boxes = copy.runs(), [entry for entry in ledger.entries(copy) if not entry.ended]
    orch = shlex.join(["orch", "--store", str(folder)])
    out.print(clean(f"Backed up {count(len(runs), 'run')} to {folder}. `{orch} runs` lists them."))
    if going := [run.name for run in runs if not (run.finished or run.source)]:
        err.print(
            clean(
                f"Of the unfinished {run_list(going)}, the backup has what was collected so far. To rank its "
                f"hosts there by their earlier results, `{orch} store hide {going[0]}`."
            )
        )
    if boxes:
        err.print(f"The backup will not learn of the end of {listing([box.title for box in boxes], 5)}.")


def _existing(workspace: Workspace) -> Store:
    """A mistyped --store must not give an empty backup."""
    if not has_store(workspace.store_dir):
        raise BadInput(f"There is no store in {workspace.store_dir}. Give its --inventory or --store.")
    return workspace.store()


def _retries(store: Store, run: Run) -> list[Run]:
    """Also a scheduled pass's second look, which has the same fault as a rule."""
    first = {retry: repeated.id for retry, repeated in history.retried_runs(store).items()}
    first |= history.measured_again(store)
    return [each for each in store.runs() if first.get(each.id) == run.id]


def _mention_newer_import(store: Store, name: str, chosen: Run) -> None:
    """Whoever has just imported a table may mean that one."""
    if name == "last":
        imports = [run for run in store.runs() if run.source and run.id > chosen.id and not run.hidden]
        if imports and not chosen.source:
            newest = max(imports, key=lambda run: run.id)
            err.print(f"`last` is the newest run that was made here, not the later import {newest.name}.")


def _accepted_under(store: Store, run: Run, label: str | None) -> list[str]:
    """The accepted targets that covered the run by its former label. Its new one may have other findings."""
    from ..analysis.targets import spell
    from ..health import accepted

    if not label or label == run.label:
        return []
    hosts = {cell.host for cell in store.cells(run)}
    found = (each for each in accepted.read(store) if each.label == label and each.run >= run.id)
    return [spell(each.host, each.device, label) for each in found if each.host in hosts]


def _refuse_drained(store: Store, host: str) -> None:
    """An `after` resumes a host by the name under which it was drained."""
    from ..health.drained import warnings
    from ..store import debts

    clusters = history.cluster_nodes(store)
    if unpaid := [debt for debt in debts.overdue(store) if host in (debt.host, clusters.get(debt.host))]:
        raise BadInput(f"Nothing was renamed: {' '.join(warnings(unpaid))}")


def _check_name(store: Store, old: str, new: str) -> None:
    """A host that was measured here needs a name that an inventory can hold. An imported one may have any."""
    from pydantic import TypeAdapter, ValidationError

    from ..inventory.fields import Name
    from ..inventory.mistakes import cause_of

    if old == new:
        raise BadInput(f"OLD and NEW are both {old}. Give the name that the host has now as NEW.")
    if not new.strip() or new != one_line(new):
        raise BadInput(f"{new!r} cannot be a name. Give one line of text, with no space around it.")
    if any(each.old == new for each in renaming.history(store)) or not renaming.was_run_here(store, old):
        return
    try:
        TypeAdapter(Name).validate_python(new)
    except ValidationError as error:
        raise BadInput(f"NEW: {cause_of(error.errors()[0])}") from None


def _difference(store: Store, name: str, done: renaming.Renamed) -> str | None:
    """How the hardware that was last seen under the old name differs from that under the new."""

    def hardware(runs: list[Run]) -> str | None:
        seen = (cell.machine for run in reversed(runs) for cell in store.cells(run, [name]))
        return next((_hardware(machine) for machine in seen if machine.probe), None)

    old, new = hardware(done.runs), hardware(done.others)
    return f"the old name had {old}, and the new one {new}" if old and new and old != new else None


def _hardware(machine: Machine) -> str:
    assert machine.probe
    cards = model_of(machine, device_name([gpu.index for gpu in machine.probe.gpus]))
    identity = not machine.rental and machine.probe.machine_id
    parts = model_of(machine, "cpu"), machine.probe.gpus and cards, identity and f"machine id {identity}"
    return commas(*parts)


def _is_in_inventory(workspace: Workspace, name: str) -> bool:
    try:
        return name in {*workspace.inventory().hosts, *workspace.inventory().groups}
    except BadInput:  # the store needs none
        return False
