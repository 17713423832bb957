"""`orch verify`: test machines, and judge each one."""

import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, NamedTuple, NoReturn

import typer

from ..errors import BadInput, Exit, OrchError
from ..records import Json, Run
from ..store.ongoing import Ongoing
from ..text import clean, exact_duration, listing
from . import summary
from .context import Workspace, err, out, print_json
from .run import DryRun, RequestCommand, launch, snapshots_for

if TYPE_CHECKING:
    from ..health.acceptance import HostVerdict
    from ..plan import Plan, Request
    from ..run.fanout import Ending
    from ..run.verification import Judged

app = typer.Typer()


class Outputs(NamedTuple):
    as_json: bool = False
    junit: Path | None = None
    certificate: Path | None = None

    @property
    def files(self) -> dict[str, Path]:
        named = {"--junit": self.junit, "--out": self.certificate}
        return {flag: path for flag, path in named.items() if path}


class VerifyCommand(RequestCommand):
    own_help: ClassVar = {
        **dict.fromkeys(("workloads", "suite", "script", "files", "device", "trials", "cool_down")),
        "hosts": "Names, globs, ranges, @tags; ! leaves out. A group adds its network.",
        "quick": "Small sizes and a short burn: under 2 minutes.",
        "sets": "disk.path=FOLDER, to test another disk; burn.mib=N, to use less memory.",
    }


@app.command(cls=VerifyCommand, context_settings={"allow_extra_args": True})
def verify(
    ctx: typer.Context,
    burn: Annotated[
        str | None, typer.Option(metavar="TIME", help="At full load; by default 10m, with --quick 15s.")
    ] = None,
    like: Annotated[
        str | None, typer.Option(metavar="HOST", help="A good host, whose speed the others should match.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the verdicts as JSON.")] = False,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML, for CI.")] = None,
    certificate: Annotated[
        Path | None, typer.Option("--out", metavar="FILE", help="Write a certificate: an HTML page a host.")
    ] = None,
    stored: Annotated[
        str | None, typer.Option("--run", metavar="RUN", help="Judge an earlier verification again.")
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Tell whether a new, suspect or rented machine is good. Exits with 1 if one fails."""
    from ..plan import Request
    from ..report import files
    from ..run.fanout import Ending

    workspace: Workspace = ctx.obj
    outputs = Outputs(as_json, junit, certificate)
    if ctx.meta["command"]:
        raise BadInput("`orch verify` runs its own workloads, and takes no command. `orch run` does.")
    request = Request.from_flags(ctx.meta["flags"], [], None)
    if dry_run and (as_json or outputs.files):
        raise BadInput("--dry-run ends before the verdicts, so it takes no --json, --junit or --out.")
    if junit and certificate and junit.resolve() == certificate.resolve():
        raise BadInput("--junit and --out name the same file. Give each its own.")
    for flag, path in outputs.files.items():
        workspace.check_output(path, flag)
        files.check_writable(path, flag)
    if stored is None:
        plan = _plan(workspace, request, burn, like, dry_run)
        if dry_run and plan.verify:
            err.print(f"The burn lasts {exact_duration(plan.verify.burn_seconds)}.")
        close(workspace, *launch(workspace, plan, dry_run, detach=False), outputs)
    refused = [str(Request.flags()[name].name) for name in sorted(request.model_fields_set - {"hosts"})]
    if refused := [*refused, *["--burn"] * (burn is not None), *["--dry-run"] * dry_run]:
        raise BadInput(f"--run judges what is stored, so it takes no {' or '.join(refused)}.")
    run = workspace.store().find_run(stored)
    close(workspace, run, Ending(), outputs, like, request.hosts)


def _plan(
    workspace: Workspace, request: "Request", burn: str | None, like: str | None, dry_run: bool
) -> "Plan":
    from ..health.acceptance import speed
    from ..plan.build import Verification
    from ..plan.verify import build, burn_seconds
    from ..run.cluster import with_each_node
    from ..run.verification import check_like

    asked = Verification(burn_seconds=burn_seconds(burn, request), like=like)
    alone = workspace.means_this_machine(request.hosts)
    inventory = workspace.this_machine() if alone else workspace.inventory()
    is_new = not workspace.store_dir.exists()
    plan = build(inventory, request, asked, speed.PRECISIONS, snapshots_for(workspace, dry_run))
    if is_new and alone:
        workspace.hide_store_from_git()
    if like is not None:
        check_like(workspace.store(), like, with_each_node(plan, workspace.ssh_config).hosts, request.quick)
    return plan


def close(
    workspace: Workspace,
    run: Run,
    ending: "Ending",
    outputs: Outputs,
    like: str | None = None,
    hosts: str | None = None,
) -> NoReturn:
    """Judges a run, and ends the command. Without `like`, the run's own counts."""
    from ..health.acceptance import Verdict
    from ..inventory import Inventory
    from ..plan.verify import shortcuts
    from ..run.verification import judged
    from . import verify_terminal

    store, path = workspace.store(), workspace.inventory_path
    try:
        inventory = workspace.inventory() if path.exists() else Inventory(path=path.absolute())
        found = judged(store, run, inventory, like, hosts)
        if outputs.as_json:
            print_json(_document(run, found.verdicts))
        verify_terminal.show(
            found, err if outputs.as_json else out, partial(summary.with_places, workspace=workspace)
        )
        if limits := shortcuts(found.plan):
            err.print(f"It was planned as a limited test: {listing(limits)}.")
        for name, error in ending.left_open.items():
            summary.tell(workspace, f"{name}  {error}")
        if advice := summary.way_on(Ongoing(store, run)):
            summary.tell(workspace, advice)
        summary.mention_bill(run)
        if not outputs.certificate:
            again = f"orch verify --run {run.name}"
            summary.tell(workspace, f"`{again} --out FILE.html` writes the certificate; --junit works too.")
        _write(workspace, run, found, outputs)
    finally:
        summary.raise_alarms(workspace, ending)
    worst = Verdict.FAIL if ending.failed else Verdict.worst(host.result for host in found.verdicts)
    codes = {Verdict.PASS: Exit.OK, Verdict.FAIL: Exit.FAILED, Verdict.INCOMPLETE: Exit.INCOMPLETE}
    raise typer.Exit(Exit.INTERRUPTED if ending.interrupted and not ending.failed else codes[worst])


def _document(run: Run, verdicts: list["HostVerdict"]) -> Json:
    def plain(value: object) -> object:
        return None if isinstance(value, float) and not math.isfinite(value) else value

    fields = ("host", "device", "check", "result", "value", "limit", "unit", "source", "message")
    outcomes = (outcome for host in verdicts for outcome in host.outcomes)
    return {
        "run": run.name,
        "hosts": [{"name": host.name, "result": host.result} for host in verdicts],
        "checks": [{name: plain(getattr(outcome, name)) for name in fields} for outcome in outcomes],
    }


def _write(workspace: Workspace, run: Run, found: "Judged", outputs: Outputs) -> None:
    from ..health.junit import verdicts_to_junit
    from ..report import certificate, files

    try:
        if outputs.junit:
            files.replace(outputs.junit, verdicts_to_junit(found.verdicts), "--junit")
        if outputs.certificate:
            page = certificate.render(workspace.store(), run, found.plan, found.inventory, found.verdicts)
            files.replace(outputs.certificate, page.encode(), "--out")
            err.print(clean(f"The certificate is in {outputs.certificate}."))
    except OrchError as error:
        again = summary.with_places(f"`orch verify --run {run.name}`", workspace)
        raise OrchError(f"{error} {again} needs no new burn.") from None
