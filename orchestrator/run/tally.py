"""How far one host's job has come: trials done of those planned, the running value, and the time left."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from ..agent import stats
from ..agent.protocol.job import Job, JobCell
from ..records import Cell, Params, Status, Trial
from ..store.ongoing import OPEN
from ..text import duration, short_number

_CLOSE = 1.3  # two ends of an estimate within this factor are told as one
_OVERDUE = 1.5  # times its longest trial so far, after which nothing says when a cell's trial will end
_SLACK_SECONDS = 3  # for a trial's start and its report; no less time than this is told


def set_length(params: Params) -> float | None:
    """The least that a trial of a built-in workload lasts, if its `seconds` is set."""
    seconds = params.get("seconds")
    return float(seconds) if isinstance(seconds, int | float) else None


@dataclass
class _Pace:
    """A cell's good trials so far."""

    values: list[float] = field(default_factory=list)
    spent: float = 0.0
    shortest: float = math.inf
    longest: float = 0.0


class Tally:
    """The collector adds to it and keeps `cells` up to date. The board's thread reads it."""

    def __init__(self, job: Job, cells: Mapping[int, Cell]) -> None:
        self._job, self._cells = job, cells
        self.is_ending = False  # the job is over or stopping, whatever its records so far suggest
        self.so_far: Mapping[str, float] = {}  # as a FollowReply has it
        self._fixed = None if job.ab and job.ab.budget else job.trials
        self._paces = {cell.id: _Pace() for cell in job.cells}
        self._running: int | None = None  # a cell of the turn that is being measured, if that is known
        self._began: float | None = None  # of that turn's trial
        for cell in cells.values():
            for trial in cell.trials:
                self.add(cell.id, trial)

    def begin(self, cell: int | None, ago: float) -> None:
        self._running, self._began = cell, time.monotonic() - ago

    def add(self, cell: int, trial: Trial) -> None:
        self._running = self._began = None
        if trial.status is Status.OK and trial.value is not None:
            pace, seconds = self._paces[cell], trial.seconds or 0.0
            pace.shortest, pace.longest = min(pace.shortest, seconds), max(pace.longest, seconds)
            pace.spent += seconds
            pace.values.append(trial.value)

    def planned(self, cell: int) -> int | None:
        """A cell's number of trials, unless a stop rule decides."""
        return 1 if any(each.once for each in self._turn_of(cell)) else self._fixed

    def value(self) -> str:
        """The running cell's value so far, in fewer digits than a result has. Cards differ, so not theirs."""
        running = self._running
        if (
            running is not None
            and len(self._turn_of(running)) == 1
            and (values := self._paces[running].values[:])
        ):
            return f"mean so far {short_number(stats.mean(values), 3)} {self._cells[running].unit}"
        return self._within_trial()

    def _within_trial(self) -> str:
        """What a burn tells as it goes: of the cards if it has any, from the slowest to the fastest."""
        so_far = self.so_far
        cells = [cell for cell in self._job.cells if str(cell.id) in so_far]
        if not (cells := [cell for cell in cells if cell.gpus] or cells):
            return ""
        scores = [so_far[str(cell.id)] for cell in cells]
        ends = dict.fromkeys(short_number(end(scores), 3) for end in (min, max))
        return f"so far {' to '.join(ends)} {self._cells[cells[0].id].unit}{' a card' * bool(cells[0].gpus)}"

    def outlook(self) -> str:
        """As in `4 of 12 trials done, about 2 min left`. Cards that run at once count as one trial."""
        done, to_come, is_fixed = 0, 0, True
        least = most = 0.0
        running, began = self._running, self._began
        age = 0.0 if began is None else time.monotonic() - began
        for turn in self._job.turns:
            count = max(len(self._paces[cell.id].values) for cell in turn)
            done += count
            if not (going := [cell for cell in turn if self._cells[cell.id].status in OPEN]):
                continue
            is_running = any(cell.id == running for cell in turn)
            fewest, at_most = self._trials_to_come(going, count, is_running)
            to_come, is_fixed = to_come + fewest, is_fixed and fewest == at_most
            shortest, longest = (max(ends) for ends in zip(*map(self._trial_seconds, going), strict=True))
            pause = self._job.cool_down or 0
            least += fewest * (shortest + pause) - is_running * (min(age, shortest) + pause)
            if at_most:
                most += at_most * (longest + pause) - is_running * (min(age, longest) + pause)
            if is_running and age > _OVERDUE * longest + _SLACK_SECONDS:
                most = math.inf
        if running is None and began is not None:  # we came in during a trial, of whichever cell
            least, most = least - age, math.inf
        total = f"{'' if is_fixed else 'at least '}{done + to_come}"
        trials = f"{done} of {total} trial{'s' * (done + to_come != 1)} done"
        left = "" if self.is_ending else _time_left(*self._within_limits(least, most, age))
        return ", ".join(filter(None, [trials, left]))

    def _turn_of(self, cell: int) -> list[JobCell]:
        return next(turn for turn in self._job.turns if any(each.id == cell for each in turn))

    def _trials_to_come(self, going: list[JobCell], count: int, is_running: bool) -> tuple[int, int]:
        """The fewest and the most, with one that is running."""
        if fixed := 1 if going[0].once else self._fixed:
            return max(fixed - count, 0), max(fixed - count, 0)
        fewest, most = max(stats.MIN_TRIALS - count, int(is_running)), self._job.most_trials - count
        if count and not self._job.ab:  # the stop rule has a time limit too
            paces = [pace for cell in going if (pace := self._paces[cell.id]).spent]
            fitting = (math.ceil((stats.ENOUGH_SECONDS - p.spent) * len(p.values) / p.spent) for p in paces)
            # A first trial is often the slowest, and faster ones leave time for one more.
            may_go_on = any(p.spent + fewest * p.shortest / 2 < stats.ENOUGH_SECONDS for p in paces)
            most = min(most, max(max(fitting, default=most), fewest + may_go_on))
        return fewest, max(fewest, most)

    def _trial_seconds(self, cell: JobCell) -> tuple[float, float]:
        """The least and the most that its next trial should take."""
        if (pace := self._paces[cell.id]).values:
            return pace.shortest, pace.longest
        return (cell.files is None and set_length(cell.params)) or 0.0, math.inf

    def _within_limits(self, least: float, most: float, age: float) -> tuple[float, float]:
        """--max-time ends a job whatever is left, and a budget ends all but the first rounds."""
        job, pause = self._job, self._job.cool_down or 0
        paces = [[self._paces[cell.id] for cell in turn] for turn in job.turns]
        spent = age + sum(max(pace.spent + pause * len(pace.values) for pace in turn) for turn in paces)
        if job.ab and job.ab.budget and most < math.inf:
            most = max(least, min(most, job.ab.budget - spent))
        if job.max_time and (left := max(job.max_time - spent, 0)) < most:
            # Setups count towards it too, unseen here, so the end may come at any time before.
            return 0.0 if left < least else least, left
        return least, most


def least_duration(seconds: float) -> str:
    """As `duration`, but never rounded up."""
    step = 1 if seconds < 90 else 60 if seconds < 5400 else 360
    return duration(seconds // step * step)


def _time_left(least: float, most: float) -> str:
    if most == math.inf:
        return f"at least {least_duration(least)} left" if least >= _SLACK_SECONDS else ""
    if most < _SLACK_SECONDS:
        return ""
    if most <= _CLOSE * least + _SLACK_SECONDS:
        return f"about {duration(most)} left"
    if least < _SLACK_SECONDS:
        return f"up to about {duration(most)} left"
    return f"about {least_duration(least)} to {duration(most)} left"
