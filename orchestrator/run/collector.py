"""Takes one host's journal records into the store. The host is not trusted, so each is checked."""

import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from ..agent import stats
from ..agent.protocol.notice import Notice
from ..agent.protocol.probe import Probe
from ..agent.protocol.record import Malformed
from ..agent.protocol.samples import Samples, parse_span, parse_steps
from ..errors import HostError
from ..records import FAILURES, Cell, Json, Status, Trial, format_params
from ..redact import Secrets
from ..remote import probing
from ..store.ongoing import Ongoing
from ..text import number

_MAX_RECORD_BYTES = 8 << 20
_Ending = Literal["ok", "failed", "invalid", "skipped", "timeout", "busy", "cancelled"]


class _Trace(BaseModel):
    steps: list[Annotated[list[float], Field(min_length=3, max_length=3)]] = []
    samples: dict[str, Any] = {}
    log: str = ""


class _Trial(BaseModel):
    cell: int
    number: int = Field(ge=1)
    status: _Ending
    value: float | None = None
    seconds: float | None = Field(default=None, ge=0)
    reason: str | None = None
    span: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    details: dict[str, Any] = {}
    warnings: list[Json] = []
    trace: _Trace = _Trace()


class _CellEnd(BaseModel):
    cell: int
    status: _Ending
    reason: str | None


class _Batch(BaseModel):
    records: list[dict[str, Any]]
    offset: int = Field(ge=0)
    over: bool
    death: str | None = None  # why the job ended before its time
    death_status: Literal["failed", "timeout", "cancelled", "busy"] = "failed"
    state: str | None = None  # where no journal says it yet, as in a cluster's queue


class Collector:
    def __init__(
        self, ongoing: Ongoing, name: str, env: Mapping[str, str], say: Callable[[str], None]
    ) -> None:
        job, self.offset = ongoing.job(name)
        assert job
        self._ongoing, self._name, self._say = ongoing, name, say
        self._most_trials = job["trials"] or stats.MAX_TRIALS
        self._least_trials = job["trials"] or stats.MIN_TRIALS
        ids = [order["id"] for turn in job["turns"] for order in turn]
        self._cells = {cell.id: cell for cell in ongoing.store.cells(ids=ids)}
        self._secrets = Secrets.for_storing(env)

    def take(self, reply: Any) -> bool:
        """Stores one answer of the agent's `follow`. True once the host is done."""
        trials: list[tuple[int, Trial]] = []
        ends: list[tuple[int, Status, str | None]] = []
        try:
            batch = _Batch.model_validate(reply)
            for record in batch.records:
                self._read(record, trials, ends)
        except (ValidationError, Malformed, KeyError, TypeError):
            raise HostError("the host sent a journal record that makes no sense") from None
        finally:
            # Good records before a bad one are kept too.
            if trials or ends:
                self._ongoing.collect(self._name, trials, ends, self.offset)
        if batch.offset != self.offset:
            self.offset = batch.offset
            self._ongoing.collect(self._name, [], [], self.offset)
        if batch.state:
            self._say(batch.state[:300])
        if batch.over:
            self._end_the_rest(
                Status(batch.death_status), batch.death or "the agent ended without a word on it"
            )
        return batch.over

    def _end_the_rest(self, status: Status, cause: str) -> None:
        """A cell that had its trials before the job died is as good as if the job had stopped it."""
        cause = self._secrets.text(cause)[:2000]
        with self._ongoing.store.transaction():
            for cell in self._cells.values():
                good = sum(trial.status is Status.OK for trial in cell.trials)
                unspoilt = all(trial.status not in FAILURES for trial in cell.trials)
                if (
                    cell.status in (Status.PENDING, Status.UNREACHABLE)
                    and unspoilt
                    and good >= self._least_trials
                ):
                    self._ongoing.collect(self._name, [], [(cell.id, Status.OK, None)], self.offset)
                    message = f"It got no further than {good} trials: {cause}."
                    self._ongoing.add_warning(self._name, {"kind": "cut-short", "message": message}, cell.id)
            self._ongoing.mark_open_cells(self._name, status, cause)

    def _read(
        self, record: Json, trials: list[tuple[int, Trial]], ends: list[tuple[int, Status, str | None]]
    ) -> None:
        if record["kind"] == "state":
            self._say(str(record["text"])[:300])
        elif record["kind"] == "running":
            self._say(f"{_title(self._cells[record['cell']])}: trial {record['number']:d}")
        elif record["kind"] == "probe":
            machine = next(iter(self._cells.values())).machine
            machine.probe = probing.checked(Probe.parse(record["probe"]))
            self._ongoing.update_machine(machine)
        elif record["kind"] == "trial":
            cell, trial = self._cells[record["cell"]], self._trial(record)
            if all(known.number != trial.number for known in cell.trials):
                cell.trials.append(Trial(trial.number, trial.status, trial.value))
                trials.append((cell.id, trial))
            if record.get("is_score") and cell.unit == "s" and not cell.higher_is_better:
                cell.unit, cell.higher_is_better = "", True
                self._ongoing.relabel_as_score(self._name, cell.id)
        elif record["kind"] == "cell":
            end = _CellEnd.model_validate(record)
            cell = self._cells[end.cell]
            cell.status, reason = (
                Status(end.status),
                self._secrets.text(end.reason or "no reason was given")[:2000],
            )
            if cell.status is Status.OK and len(cell.values) < self._least_trials:
                cell.status, reason = Status.FAILED, "the host called it good without enough good trials"
            good = cell.status is Status.OK
            ends.append((cell.id, cell.status, None if good else reason))
            score = f"{number(stats.estimate(cell.values).value)} {cell.unit}" if good else cell.status
            self._say(f"{_title(cell)}: {score}")

    def _trial(self, record: Json) -> Trial:
        given = _Trial.model_validate(self._secrets.data(record))
        good = given.status == "ok"
        if given.number > self._most_trials or (good and given.value is None):
            raise HostError("the host sent a trial that was not asked for, or a good one without a value")
        if len(json.dumps(record)) > _MAX_RECORD_BYTES:
            raise HostError("the host sent a trial of more than 8 MB")
        fields = given.model_dump(exclude={"cell", "status", "value", "trace"})
        fields["warnings"] = [Notice.parse(warning) for warning in given.warnings]
        fields["span"] = parse_span(given.span, lenient=True)
        fields["steps"] = parse_steps(given.trace.steps, lenient=True)
        fields["samples"] = Samples.parse(given.trace.samples, lenient=True)
        value = given.value if good else None
        return Trial(status=Status(given.status), value=value, log=given.trace.log, **fields)


def _title(cell: Cell) -> str:
    swept = cell.reproduce or ""
    params = {name: value for name, value in cell.params.items() if f"{name}=" in swept}
    return " ".join(filter(None, [cell.workload, format_params(params), f"on {cell.device}"]))
