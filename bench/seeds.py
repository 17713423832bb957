"""Many seeded runs of a chaos scenario, each in a folder of its own."""

import argparse
import shutil
import tempfile
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from tests.rig.cli import Orch

T = TypeVar("T")


def run_seeds(
    description: str | None,
    scenario: Callable[[Orch, int], T],
    at_once: int,
    is_clean: Callable[[T], bool] = lambda outcome: True,
) -> list[T | Exception]:
    """What each run returned or raised. The files of one that went wrong are kept."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--at-once", type=int, default=at_once)
    options = parser.parse_args()

    def attempt(seed: int) -> T | Exception:
        orch = Orch(Path(tempfile.mkdtemp(prefix=f"orch-seed-{seed}-")))
        outcome: T | Exception
        try:
            outcome = scenario(orch, seed)
            problem = "" if is_clean(outcome) else str(outcome)
        except Exception as error:
            outcome, problem = error, traceback.format_exc()[-3000:]
        finally:
            orch.close()
        if problem:
            print(f"seed {seed} failed; its files are in {orch.dir}\n{problem}", flush=True)
        else:
            shutil.rmtree(orch.dir)
        return outcome

    with ThreadPoolExecutor(options.at_once) as pool:
        return list(pool.map(attempt, range(options.first_seed, options.first_seed + options.runs)))
