"""The chaos test of tests/system/test_chaos.py, at length. It checks agreement, not speed."""

import tempfile
from collections import Counter

from tests.rig import chaos
from tests.rig.sshd import Sshd

from .pairs import figure
from .seeds import run_seeds


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Sshd(folder) as sshd:
        outcomes = run_seeds(__doc__, lambda orch, seed: chaos.one_run(orch, sshd, seed), at_once=2)
    faults = Counter(fault for dealt in outcomes if isinstance(dealt, list) for fault in dealt)
    print("faults dealt:", dict(sorted(faults.items())))
    figure(f"chaos: faults dealt in {len(outcomes)} runs", faults.total())
    broken = [getattr(each, "promise", chaos.UNTRUE) for each in outcomes if isinstance(each, Exception)]
    for promise in (chaos.LOST, chaos.LEFT, chaos.UNTRUE):
        figure(f"chaos: runs with {promise}", broken.count(promise), "<= 0")


if __name__ == "__main__":
    main()
