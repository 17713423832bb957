"""The lines and the table that show what each host is doing."""

import io
import math
import os
from types import SimpleNamespace

import pytest
from rich.console import Console

from orchestrator.agent.job import folder
from orchestrator.agent.protocol.job import Job, JobCell
from orchestrator.records import Status, Trial
from orchestrator.run import progress, tally
from orchestrator.run.progress import DONE, MEASURING, Board
from orchestrator.run.tally import Tally

from ..rig import harness  # noqa: F401 (it lets us import the harness)
from ..rig.made_cells import cell

# isort: split
from orch_harness import events


def test_every_trial_gets_a_line_but_not_every_ticking_figure():
    console = Console(file=io.StringIO())
    board = Board(["a"], console)
    for sent in (1, 2, 3):
        board.say("a", f"shipping wheels: {sent} MB sent")
    for number in (1, 2):
        board.say("a", f"w on cpu: trial {number}", MEASURING)
    lines = ["a: shipping wheels: 1 MB sent", "a: w on cpu: trial 1", "a: w on cpu: trial 2"]
    assert console.file.getvalue().splitlines() == lines


def test_routine_lines_come_only_now_and_then(monkeypatch):
    console = Console(file=io.StringIO())
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    board = Board(["a"], console)
    for number in range(1, 26):
        clock.now = number
        board.say("a", f"{'xy'[number % 2]}: trial {number}", MEASURING, routine=number > 3)
    board.say("a", "x: 1 s", MEASURING)
    last_words = [line.split()[-1] for line in console.file.getvalue().splitlines()]
    assert last_words == [
        "1",
        "2",
        "3",
        "13",
        "23",
        "s",
    ]


def test_many_hosts_are_counted_by_step_whatever_a_workload_is_called():
    console = Console(file=io.StringIO(), width=120, height=6)
    board = Board("abcd", console)
    board.say("a", "training on cpu: trial 1", MEASURING)
    board.say("b", "gemm on cpu: trial 1", MEASURING)
    board.say("c", "failed: no python3", DONE)
    console.print(board._render())
    assert "2 measuring, 1 done, 1 queued" in console.file.getvalue()


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    for module in (progress, tally):
        monkeypatch.setattr(module, "time", clock)
    return clock


def tally_of(*turns, trials=None, max_time=None, cool_down=None, once=False, seconds="auto"):
    """Each turn is a list of cells, and each cell the seconds of its trials so far. Ids count from 0."""
    cells, planned = {}, []
    for turn in turns:
        planned.append([])
        for times in turn:
            made = cells[(number := len(cells))] = cell(status=Status.PENDING)
            made.id, made.trials = number, [Trial(n, Status.OK, 40.04, took) for n, took in enumerate(times)]
            what = (number, "w", {"seconds": seconds}, [], {}, None, None, [], [], False, 1, None, 1, None)
            planned[-1].append(JobCell(*what, once=once))
    job = Job("", "a", None, None, planned, trials, None, None, None, 1, 0, False, max_time, cool_down, False)
    return Tally(job, cells)


@pytest.mark.parametrize(
    ("turns", "options", "age", "outlook"),
    [
        ([[[]], [[]]], {"trials": 3}, 5, "0 of 6 trials done"),
        ([[[10]], [[]]], {"trials": 3}, 5, "1 of 6 trials done, at least 15 s left"),
        ([[[10]], [[20]]], {"trials": 3}, 5, "2 of 6 trials done, about 55 s left"),
        ([[[10], [20]]], {"trials": 3}, 5, "1 of 3 trials done, about 35 s left"),
        ([[[10]]], {"trials": 3, "cool_down": 30}, 5, "1 of 3 trials done, about 45 s left"),
        ([[[10, 30]]], {"trials": 4}, 0, "2 of 4 trials done, about 20 s to 60 s left"),
        ([[[10]]], {"trials": 3}, 60, "1 of 3 trials done, at least 10 s left"),
        ([[[10]]], {}, 0, "1 of at least 3 trials done, about 20 s to 2 min left"),
        ([[[50]]], {}, 20, "1 of at least 3 trials done, about 80 s to 2 min left"),
        ([[[70]]], {}, 60, "1 of 3 trials done, about 80 s left"),
        ([[[28] * 3]], {}, 0, "3 of at least 4 trials done, about 28 s to 56 s left"),
        ([[[0.5] * 4]], {}, 0, "4 of at least 5 trials done, up to about 48 s left"),
        ([[[10]]], {"trials": 50, "max_time": 60}, 0, "1 of 50 trials done, up to about 50 s left"),
        ([[[]]], {"once": True, "seconds": 600}, 10, "0 of 1 trial done, at least 9 min left"),
        ([[[]]], {"once": True, "seconds": 600}, 700, "0 of 1 trial done"),
    ],
)
def test_the_time_left_claims_no_more_than_is_known(clock, turns, options, age, outlook):
    counted = tally_of(*turns, **options)
    counted.begin(0, ago=age)
    assert counted.outlook() == outlook


def test_a_log_hears_of_a_long_trial_ever_less_often(clock):
    console = Console(file=io.StringIO())
    board, burn = Board(["a", "b"], console), tally_of([[]], once=True, seconds=3600)
    burn.begin(0, ago=0)
    board.say("a", "burn on cpu: trial 1 of 1", MEASURING, figures=burn)
    for clock.now in range(0, 3600, 5):
        board.remind()
    lines = console.file.getvalue().splitlines()
    assert lines[2] == "a: for 2 min now: burn on cpu: trial 1 of 1; 0 of 1 trial done, at least 58 min left"
    assert len(lines) == 17


def test_a_log_of_many_hosts_gets_a_count_and_the_slowest(clock):
    console, names = Console(file=io.StringIO()), [f"n{number}" for number in range(30)]
    board = Board(names, console)
    for clock.now, name in enumerate(names[:20]):
        board.say(name, "probing")
    for clock.now in (60, 65, 90):
        board.remind()
    lines = console.file.getvalue().splitlines()
    assert lines[20:] == ["30 hosts: 20 probing, 10 queued", "n0: for 60 s now: probing"]


def test_a_narrow_terminal_keeps_the_figures_of_a_long_command(clock):
    console = Console(file=io.StringIO(), width=80, height=24)
    board, counted = Board(["gpu-01"], console), tally_of([[10]], trials=3)
    counted.begin(0, ago=0)
    board.say("gpu-01", f"python {'x' * 90} on cpu: trial 2 of 3", MEASURING, figures=counted)
    before = len(console.file.getvalue())
    console.print(board._render())
    first, second = map(str.strip, console.file.getvalue()[before:].splitlines())
    assert "python" in first and first.endswith("trial 2 of 3, mean so far 40 tokens/s")
    assert second == "1 of 3 trials done, about 20 s left"


def test_hosts_that_have_a_line_each_keep_their_figures_whole(clock):
    console, counted = Console(file=io.StringIO(), width=100, height=8), tally_of([[10]], trials=3)
    counted.begin(0, ago=0)
    board = Board("abc", Console(file=io.StringIO(), width=100, height=8))
    board.say("a", "training batch=32 on cpu: trial 2 of 3", MEASURING, figures=counted)
    console.print(board._render())
    line = console.file.getvalue().splitlines()[0].strip()
    assert "training batch" in line
    assert line.endswith("..., mean so far 40 tokens/s; 1 of 3 trials done, about 20 s left")


@pytest.mark.parametrize(
    ("cards", "value"), [([], "so far 812 tokens/s"), ([1, 2], "so far 30,100 to 31,400 tokens/s a card")]
)
def test_a_burn_shows_its_rate_within_its_one_trial(tmp_path, monkeypatch, cards, value):
    monkeypatch.setattr(folder, "runs_folder", lambda: str(tmp_path))
    job, counted = folder.JobFolder("job"), tally_of([[]] * 5, once=True)
    for number, score in {0: 812.3, **dict(zip(cards, (31_400, 30_100), strict=False)), 3: math.nan}.items():
        os.makedirs(job.scratch(number, 0))
        monkeypatch.setenv("ORCH_RESULT", f"{job.scratch(number, 0)}/result.jsonl")
        events.tell_so_far(score)
        counted._job.cells[number].gpus = [number] * (number in cards)
    os.makedirs(job.scratch(4, 0))
    os.mkfifo(f"{job.scratch(4, 0)}/{events.SO_FAR_FILE}")
    counted.so_far = job.scores_so_far()
    assert counted.value() == value
