"""The lines and the table that show what each host is doing."""

import io

from rich.console import Console

from orchestrator.run.progress import DONE, MEASURING, Board


def test_every_trial_gets_a_line_but_not_every_ticking_figure():
    console = Console(file=io.StringIO())
    board = Board(["a"], console)
    for sent in (1, 2, 3):
        board.say("a", f"shipping wheels: {sent} MB sent")
    for number in (1, 2):
        board.say("a", f"w on cpu: trial {number}", MEASURING)
    lines = ["a: shipping wheels: 1 MB sent", "a: w on cpu: trial 1", "a: w on cpu: trial 2"]
    assert console.file.getvalue().splitlines() == lines


def test_many_hosts_are_counted_by_step_whatever_a_workload_is_called():
    console = Console(file=io.StringIO(), width=120, height=6)
    board = Board("abcd", console)
    board.say("a", "training on cpu: trial 1", MEASURING)
    board.say("b", "gemm on cpu: trial 1", MEASURING)
    board.say("c", "failed: no python3", DONE)
    console.print(board._render())
    assert "2 measuring, 1 done, 1 queued" in console.file.getvalue()
