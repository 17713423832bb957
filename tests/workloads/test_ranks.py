"""How a rank leaves its group. Real groups are in test_harness.py."""

import contextlib
import hashlib
import threading
import time
from types import SimpleNamespace

import pytest
from torch import distributed

from ..rig import harness  # noqa: F401

# isort: split
from orch_harness import threads
from orch_harness.ranks import Ranks
from orch_harness.trial import Skip, Trial


@pytest.mark.parametrize("skips", [False, True], ids=["result", "skip"])
def test_a_rank_stays_until_the_threads_of_its_group_have_nothing_in_hand(monkeypatch, skips):
    """gloo's thread aborts the process if Python's exit overtakes it, so a good trial would fail."""
    exchanged, over, order = threading.Event(), threading.Event(), []

    def like_gloo():
        exchanged.wait()
        hashlib.pbkdf2_hmac("sha256", b"", b"", 300_000)  # without the GIL, which the next line needs
        order.append("freed")
        over.wait()

    worker = threading.Thread(target=like_gloo, daemon=True)
    for name, value in {"TORCHELASTIC_RUN_ID": "1", "RANK": "1", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(threads, "_MOST_SECONDS", 60)
    monkeypatch.setattr(distributed, "init_process_group", lambda _: worker.start())
    monkeypatch.setattr(distributed, "destroy_process_group", lambda: order.append("left"))
    with contextlib.suppress(Skip), Ranks(Trial(params={"replicas": 2}), SimpleNamespace(is_gpu=False)):
        exchanged.set()
        if skips:
            raise Skip("it does not fit")
    assert order == (["freed"] if skips else ["freed", "left"])
    over.set()
    worker.join()


def test_a_thread_that_has_ended_or_never_rests_does_not_keep_a_rank(monkeypatch):
    assert not threads._is_awake("0")
    monkeypatch.setattr(threads, "_MOST_SECONDS", 0.05)
    began = time.monotonic()
    threads.wait_until_asleep({str(threading.get_native_id())})  # whoever looks is awake
    assert time.monotonic() >= began + 0.05


def test_a_system_without_proc_lists_no_threads(monkeypatch, tmp_path):
    monkeypatch.setattr(threads, "_TASKS", tmp_path / "missing")
    assert threads.of_this_process() == set()
