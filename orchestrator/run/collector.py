"""Takes one host's journal records into the store. The host is not trusted, so each is checked."""

import json
import math
import time
from functools import partial
from typing import NamedTuple

from ..agent import stats
from ..agent.protocol.counters import CounterReading
from ..agent.protocol.journal import (
    KINDS,
    CellEnd,
    CellWarning,
    FollowReply,
    InUse,
    NodeProbe,
    Progress,
    TrialRecord,
    TrialStart,
    parse_record,
)
from ..agent.protocol.notice import Notice, cut_short
from ..agent.protocol.record import Malformed
from ..analysis.targets import titles
from ..errors import HostError
from ..records import FAILURES, Cell, Json, Status, Trial
from ..redact import Secrets
from ..remote import probing
from ..store.ongoing import OPEN, Ongoing
from ..text import number, one_line
from .progress import MEASURING, Board
from .tally import Tally

_MAX_RECORD_BYTES = 8 << 20
_MOST_WARNINGS = 30  # on one cell
_REFUSED = "refused-record"


class Stopped(NamedTuple):
    """Why the controller stopped a job, and the status of the cells that this cut short."""

    status: Status
    reason: str


class Collector:
    def __init__(self, ongoing: Ongoing, name: str, secrets: Secrets, board: Board) -> None:
        job, self.offset = ongoing.job(name)
        if not job:
            raise HostError("another orch has given the host up")
        self._ongoing, self._name, self._say = ongoing, name, partial(board.say, name)
        self._most_trials = job.most_trials
        self._least_trials = {cell.id: job.least_trials(cell) for cell in job.cells}
        self._cells = {cell.id: cell for cell in ongoing.store.cells(ids=[cell.id for cell in job.cells])}
        own = ongoing.store.cells(ongoing.run, [name])  # with those that the job lacks, as the table has them
        self._titles = {c.id: f"{title} on {c.device}" for c, title in zip(own, titles(own), strict=True)}
        self._known = {(cell.id, trial.number) for cell in self._cells.values() for trial in cell.trials}
        self._tally = Tally(job, self._cells)
        self._heard = -math.inf  # when the last answer came
        self._quiet = 0.0
        self._secrets = secrets
        self._note = board.note
        self._last_progress: str | None = None
        self._counters: list[CounterReading] = []  # read, and not yet stored

    def take(self, reply: FollowReply, stopped: Stopped | None = None) -> bool:
        """Stores one answer of the agent's `follow`. True once the host is done."""
        trials: list[tuple[int, Trial]] = []
        ended: list[Cell] = []
        warnings: list[tuple[Cell, Notice]] = []
        self._tally.so_far = reply.so_far
        self._keep_time(reply, stopped)
        for data in reply.records:
            try:
                self._read(data, trials, ended, warnings)
            except (Malformed, KeyError):
                warnings += self._refuse(data, "the host sent a journal record that makes no sense")
            except HostError as error:
                warnings += self._refuse(data, str(error))
        for cell in ended:
            if stopped and cell.status is Status.CANCELLED:
                cell.status = stopped.status
        if trials or ended or warnings or reply.offset != self.offset:
            with self._ongoing.store.transaction():
                self._ongoing.collect(self._name, trials, ended, reply.offset)
                for cell, warning in warnings:
                    self._ongoing.add_warning(self._name, warning, cell.id)
                while self._counters:
                    self._ongoing.add_counters(self._name, self._counters.pop(0))
            self.offset = reply.offset
        if reply.state:
            self._say(reply.state[:300])
        if reply.over:
            status, cause = Status(reply.death_status), reply.death or "the agent ended without a word on it"
            if stopped and status is Status.FAILED:  # it may have been killed, or unable to write its end
                status, cause = stopped.status, f"{stopped.reason}; {cause}"
            self._end_the_rest(status, self._secrets.text(cause)[:2000])
        return reply.over

    def _keep_time(self, reply: FollowReply, stopped: Stopped | None) -> None:
        """We may come in halfway through a trial, as `orch attach` does."""
        is_first, now = self._heard == -math.inf, time.monotonic()
        self._quiet, self._heard = min(reply.quiet, now - self._heard), now
        self._tally.is_ending = bool(reply.over or stopped)
        if is_first and self.offset and not self._tally.is_ending and not reply.records:
            self._tally.begin(None, self._quiet)
            self._say("following its job", MEASURING, figures=self._tally)

    def _refuse(self, data: Json, why: str) -> list[tuple[Cell, Notice]]:
        """Passes over a record, with one warning for each open cell that it may have been about."""
        named = [cell for cell in self._cells.values() if cell.id == data.get("cell")]
        cells = [cell for cell in named or self._cells.values() if cell.status in OPEN and not _refusal(cell)]
        warning = Notice(_REFUSED, f"A record was left out: {why}.")
        for cell in cells:
            cell.warnings.append(warning)
        return [(cell, warning) for cell in cells]

    def _end_the_rest(self, status: Status, cause: str) -> None:
        """A cell that had its trials before the job died is as good as if the job had stopped it."""
        with self._ongoing.store.transaction():
            for cell in self._cells.values():
                good = sum(trial.status is Status.OK for trial in cell.trials)
                unspoilt = all(trial.status not in FAILURES for trial in cell.trials)
                if cell.status in OPEN and unspoilt and good >= self._least_trials[cell.id]:
                    cell.status, cell.reason = Status.OK, None
                    self._ongoing.collect(self._name, [], [cell], self.offset)
                    self._ongoing.add_warning(self._name, cut_short(good, cause), cell.id)
            self._ongoing.mark_open_cells(self._name, status, cause)

    def _read(
        self,
        data: Json,
        trials: list[tuple[int, Trial]],
        ended: list[Cell],
        warnings: list[tuple[Cell, Notice]],
    ) -> None:
        """Adds to the three lists. Raises KeyError for a cell that is not this host's."""
        # These hold no output, and a password may be "nvidia".
        of_hardware = data.get("kind") in (KINDS[NodeProbe], KINDS[CounterReading])
        match record := parse_record(data if of_hardware else self._secrets.data(data)):
            case Progress():  # a cool-down comes again before each trial
                figures = self._tally if self._known else None
                self._say(record.text[:300], routine=record.text == self._last_progress, figures=figures)
                self._last_progress = record.text
            case TrialStart():
                text = f"{self._titles[record.cell]}: trial {record.number}"
                text += f" of {planned}" if (planned := self._tally.planned(record.cell)) else ""
                self._tally.begin(record.cell, self._quiet)
                self._say(text, MEASURING, record.number > stats.MIN_TRIALS, self._tally)
            case InUse():
                self._note(f"warning: {one_line(record.text[:1000])}. Measuring anyway; it may seem slow.")
            case NodeProbe():
                self._ongoing.update_probe(self._name, probing.checked(record.probe))
            case CounterReading():
                if len(json.dumps(data)) > _MAX_RECORD_BYTES:
                    raise HostError("the host sent counters of more than 8 MB")
                self._counters.append(record)
            case TrialRecord():
                if len(json.dumps(data)) > _MAX_RECORD_BYTES:
                    raise HostError("the host sent a trial of more than 8 MB")
                cell, trial = self._cells[record.cell], self._trial(record)
                if (cell.id, trial.number) not in self._known:
                    self._known.add((cell.id, trial.number))
                    cell.trials.append(Trial(trial.number, trial.status, trial.value))
                    self._tally.add(cell.id, trial)
                    trials.append((cell.id, trial))
                if record.is_score and cell.unit == "s" and not cell.higher_is_better:
                    cell.unit, cell.higher_is_better = "", True
                    self._ongoing.relabel_as_score(self._name, cell.id)
            case CellWarning() if len((cell := self._cells[record.cell]).warnings) < _MOST_WARNINGS:
                # The summary tells only of the warnings on good results, and the host may need cleaning.
                told = any(record.warning in other.warnings for other in self._cells.values())
                if record.warning.kind == "teardown" and not told:
                    self._note(f"warning: {self._name}: {cell.workload}: {record.warning.message}")
                cell.warnings.append(record.warning)
                warnings.append((cell, record.warning))
            case CellEnd() if (cell := self._cells[record.cell]).status in OPEN:
                cell.status, reason = Status(record.status), (record.reason or "no reason was given")[:2000]
                if cell.status is Status.OK and len(cell.values) < self._least_trials[cell.id]:
                    cell.status = Status.FAILED
                    reason = _refusal(cell) or "the host called it good without enough good trials"
                good = cell.status is Status.OK
                cell.reason = None if good else reason
                ended.append(cell)
                score = f"{number(stats.estimate(cell.values).value)} {cell.unit}" if good else cell.status
                self._say(f"{self._titles[cell.id]}: {score}", MEASURING)

    def _trial(self, record: TrialRecord) -> Trial:
        good, trace = record.status == "ok", record.trace
        if not 1 <= record.number <= self._most_trials or (good and record.value is None):
            raise HostError("the host sent a trial that was not asked for, or a good one without a value")
        outcome = (Status(record.status), record.value if good else None, record.seconds, record.reason)
        reported = (record.span, record.details, record.warnings, record.metrics)
        return Trial(record.number, *outcome, *reported, **vars(trace))


def _refusal(cell: Cell) -> str | None:
    return next((warning.message for warning in cell.warnings if warning.kind == _REFUSED), None)
