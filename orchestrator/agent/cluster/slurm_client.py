"""Running Slurm's command-line clients, and reading the user's own sbatch options."""

from __future__ import annotations

import os
import re
import shlex
import shutil

from ..errors import AgentError
from ..protocol.job import SlurmSettings
from ..tools import ToolFailed, output_of

# With these there would be no job, or several, or one where we do not look.
_UNSUPPORTED = re.compile(r"--(array|clusters?|test-only|wait|wrap)(=|$)|-[aMW]")


def ask(*argv: str, timeout: float = 60) -> str:
    """Runs a Slurm client without the variables that would filter or reshape its answer."""
    if not shutil.which(argv[0]):
        raise ToolFailed(f"{argv[0]} is not on PATH. Name a login node, or give the host a PATH in `env:`")
    unwanted = "SQUEUE_|SCANCEL_|SINFO_|SACCT_|SCONTROL_|SBATCH_(ARRAY_INX|CLUSTERS|WAIT)$"
    if "SLURM_JOB_ID" in os.environ:  # orch is in a job itself, whose shape ours must not inherit
        unwanted += "|SLURM_(?!CONF|CLUSTERS|JWT)"
    return output_of(argv, timeout, {k: v for k, v in os.environ.items() if not re.match(unwanted, k)})


def own_options(settings: SlurmSettings) -> list[str]:
    """The words of `options`."""
    try:
        words = [word for option in settings.options for word in shlex.split(option)]
    except ValueError as error:
        raise AgentError(f"`options` under `slurm:` cannot be split into words: {error}") from None
    for word in filter(_UNSUPPORTED.match, words):
        raise AgentError(f"orch could not follow a job submitted with {word}. Take it out of `options`")
    return words
