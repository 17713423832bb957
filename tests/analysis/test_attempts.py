"""Which attempt is the latest."""

from orchestrator.analysis import attempts
from orchestrator.records import Status
from tests.rig.made_cells import cell


def unseen(**fields):
    return cell(values=[], device=None, status=Status.UNREACHABLE, **fields)


def test_not_reaching_a_host_is_one_attempt_on_all_its_devices_until_it_answers():
    cells = [cell(device="gpu0"), cell(device="gpu1"), unseen(version="2")]
    assert [tried[-1] for tried in attempts.by_version(cells).values()] == [cells[-1]] * 2
    assert attempts.latest(cells) == attempts.current(cells) == cells[-1:]
    cells.append(cell(device="gpu0", version="2"))
    assert attempts.latest(cells) == attempts.current(cells) == cells[-1:]


def test_the_first_run_that_sees_a_host_says_which_devices_were_missed():
    missed, first, second, later = unseen(), cell(device="gpu0"), cell(device="gpu1"), cell(device="gpu2")
    first.run.id = second.run.id = 1
    found = attempts.in_any_version([missed, first, second, later])
    assert list(found.values()) == [[missed, first], [missed, second], [later]]


def test_an_old_version_stays_only_while_some_host_has_tried_no_newer():
    a1, b1, a2 = cell("a"), cell("b"), cell("a", version="2", status=Status.FAILED)
    assert attempts.latest([a1, b1, a2]) == [a1, a2, b1]
    assert attempts.current([a1, b1, a2]) == [a2, b1]
    b2 = cell("b", version="2")
    assert attempts.latest([a1, b1, a2, b2]) == [a2, b2]
