import pytest

from ..rig import chaos


@pytest.mark.parametrize("seed", range(len(chaos.THEMES)))
def test_the_store_agrees_with_what_ran(orch, sshd, seed):
    assert chaos.one_run(orch, sshd, seed)
