"""The chaos test of tests/rentals/test_lying_provider.py, at length. It checks agreement, not speed."""

from collections import Counter

from tests.rig import leaks

from .pairs import figure
from .seeds import run_seeds


def main() -> None:
    # So many at once, since a run mostly waits for the provider.
    attempts = run_seeds(__doc__, leaks.one_run, at_once=12, is_clean=lambda outcome: outcome.clean)
    outcomes = [outcome for outcome in attempts if isinstance(outcome, leaks.Outcome)]
    faults = Counter(fault for outcome in outcomes for fault in outcome.faults)
    print("faults dealt:", dict(sorted(faults.items())))
    figure(f"leaks: faults dealt in {len(attempts)} runs", faults.total())
    figure("leaks: boxes made", sum(outcome.boxes for outcome in outcomes))
    figure("leaks: trials stored", sum(outcome.trials for outcome in outcomes))
    for title, count in {
        "trials lost or doubled": sum(len(outcome.lost_or_doubled) for outcome in outcomes),
        "leftovers": sum(len(outcome.leftovers) for outcome in outcomes),
        "boxes leaked in silence": sum(len(outcome.silent_leaks) for outcome in outcomes),
        "strangers' boxes touched": sum(len(outcome.strangers_touched) for outcome in outcomes),
        "runs that hung or crashed": len(attempts) - len(outcomes),
    }.items():
        figure(f"leaks: {title}", count, "<= 0")


if __name__ == "__main__":
    main()
