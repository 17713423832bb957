"""Running other programs: what neither a vendor's tool nor a runtime's command may do to the agent."""

import os
import signal
from types import SimpleNamespace

import pytest

from orchestrator.agent import tools


def test_a_tool_that_never_stops_writing_is_cut_off():
    output = tools.run(["yes"], 600)
    assert output.hung and len(output.text) < 2 * tools.MOST_BYTES


def test_a_child_that_lingers_is_not_waited_for():
    pid = int(tools.output_of(["sh", "-c", "sleep 3000 & echo $!; echo noise >&2"], 3000))
    os.kill(pid, signal.SIGKILL)


def test_a_program_may_write_much_while_it_is_fed():
    assert len(tools.output_of(["cat"], feed=[b"x" * 2**20] * 8)) == 8 * 2**20


def test_a_program_never_sees_the_end_of_an_input_that_failed(tmp_path):
    def feed():
        yield b"half"
        raise LookupError

    with pytest.raises(LookupError):
        tools.output_of(["sh", "-c", f"cat; : >{tmp_path}/taken"], feed=feed())
    assert not (tmp_path / "taken").exists()


def test_a_failure_gives_the_programs_last_words():
    with pytest.raises(tools.ToolFailed, match=r"^no room$"):
        tools.output_of(["sh", "-c", "echo fine; echo no room. >&2; exit 1"], feed=[b"x" * 2**20])
    with pytest.raises(tools.ToolFailed, match=r"sleep gave no answer in 0\.1 s"):
        tools.output_of(["sleep", "600"], 0.1)


def test_the_time_limit_starts_once_a_slow_input_has_ended(monkeypatch):
    now = [0]
    monkeypatch.setattr(tools, "time", SimpleNamespace(monotonic=lambda: now[0]))

    def feed():
        for _ in range(8):
            yield b"x" * 2**20
            now[0] += 600

    assert len(tools.output_of(["cat"], 1000, feed=feed())) == 8 * 2**20


def test_a_program_that_cannot_be_killed_is_not_waited_for(monkeypatch):
    survivors = []
    monkeypatch.setattr(tools, "kill", survivors.append)  # as in a call into a hung driver
    try:
        assert tools.run(["sleep", "3000"], 0.1).hung
        assert tools.run(["sh", "-c", "exec sleep 3000 >&- 2>&-"], 0.1).hung
        with pytest.raises(tools.ToolHung):
            tools.output_of(["sleep", "3000"], 0.1)
        assert [process.poll() for process in survivors] == [None] * 3
    finally:
        for process in survivors:
            process.kill()
