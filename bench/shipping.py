"""Shipping our CPU image beside `docker save | ssh HOST docker load`, and a container beside native.

Needs root and dockerd. `--small` ships only the base image, to try the script out.
"""

import contextlib
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from orchestrator.environments import contexts, flavours
from orchestrator.environments.recipe import Recipe
from tests.rig.cli import Orch
from tests.rig.docker import BASE, Dockerd, host_keys, lasting_dockerd
from tests.rig.sshd import Relay, Sshd

from . import pairs

MB = 10**6
TOP_LAYER_MB = 20


class SlowRelay(Relay):
    """100 Mbit/s in each direction, with no credit saved up while idle."""

    BYTES_PER_S = 100e6 / 8

    def _pump(self, source, sink):
        free_at = 0.0
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 17):
                free_at = max(free_at, time.monotonic() - 0.02) + len(data) / self.BYTES_PER_S
                time.sleep(max(0.0, free_at - time.monotonic()))
                sink.sendall(data)
        self.cut()


class Bench:
    def __init__(self, orch: Orch, sshd: Sshd, controller: Dockerd, host: Dockerd, slow_port: int) -> None:
        self.orch, self.sshd, self.controller, self.host = orch, sshd, controller, host
        self.ports = {"near": sshd.port, "far": slow_port}
        self.peak_mb = 0.0
        orch.use(sshd)
        orch.env.update(controller.env)
        (orch.dir / "wheels").mkdir()
        (orch.dir / "code.py").write_text("print(1)")
        orch.inventory(f"""
            defaults: {{base_image: "{BASE}", wheels: wheels, {host_keys(orch, "box", host)}}}
            hosts:
              near: {{}}
              far: {{port: {slow_port}}}
            workloads:
              ours: {{command: python code.py, files: [code.py], requirements: []}}
              base: {{command: "true", image: "{BASE}"}}
              topped: {{command: "true", image: "bench:topped"}}
            """)

    def ship(self, host: str, workload: str) -> float:
        """The megabytes sent."""
        process = self.orch.start(
            "image", "ship", "--hosts", host, "--workloads", workload, "--runtime", "docker"
        )
        status = Path(f"/proc/{process.pid}/status")
        while process.poll() is None:
            for kilobytes in re.findall(r"VmHWM:\s+(\d+)", status.read_text()):
                self.peak_mb = max(self.peak_mb, int(kilobytes) * 1024 / MB)
            time.sleep(0.05)
        said, errors = process.communicate()
        assert process.returncode == 0, errors
        count, unit = re.findall(r"ready, ([\d.]+) (\w+) sent", said)[0]
        return float(count) * {"bytes": 1e-6, "kB": 1e-3, "MB": 1, "GB": 1e3}[unit]

    def cold_ship(self, host: str, workload: str, *, first_ever: bool) -> float:
        self.empty_host()
        if first_ever:
            shutil.rmtree(self.orch.dir / ".orch/cache/layers", ignore_errors=True)
        return pairs.seconds(lambda: self.ship(host, workload))

    def pipe(self, host: str, image: str) -> float:
        self.empty_host()
        load = f"DOCKER_HOST={self.host.env['DOCKER_HOST']} docker load --quiet"
        line = f"docker save {image} | ssh -F {self.sshd.config} -p {self.ports[host]} {host} {load}"
        return pairs.seconds(
            lambda: subprocess.run(line, shell=True, env=self.orch.env, check=True, capture_output=True)
        )

    def empty_host(self) -> None:
        self.host.empty()
        os.sync()  # so that neither side pays for the other's writing

    def score(self, runtime: str, workload: list[str]) -> float:
        self.orch("run", "--hosts", "near", "--runtime", runtime, "--trials", "1", "--workloads", *workload)
        return self.orch.cells("--run", "last")[0]["value"]


def per_minute(seconds: Callable[[], float]) -> Callable[[], float]:
    return lambda: 60 / seconds()


def cold(bench: Bench, workload: str, image: str) -> None:
    near = partial(bench.pipe, "near", image)
    far = cache(partial(bench.pipe, "far", image))  # two minutes, and set by the link alone
    for host, link, pipe, target, count in (
        ("near", "loopback", near, 1, 3),
        ("far", "100 Mbit/s", far, 2, 1),
    ):
        for first_ever, state in ((True, "layers not yet compressed"), (False, "layers cached")):
            title = f"cold ship over the pipe, in images a minute; {link}, {state}"
            ours = partial(bench.cold_ship, host, workload, first_ever=first_ever)
            pairs.compare(title, per_minute(ours), per_minute(pipe), f">= {target}", count, budget_s=0)
    pairs.figure("controller's peak memory while shipping, MB", bench.peak_mb, target="<= 300")


def warm(bench: Bench, workload: str, image: str) -> None:
    bench.ship("near", workload)
    pairs.figure("a second run ships, MB", bench.ship("near", workload), target="<= 0")
    (bench.orch.dir / "code.py").write_text("print(2)")
    pairs.figure("after the workload's code changed, MB", bench.ship("near", workload), target="<= 0")
    top = {"top": random.Random(0).randbytes(TOP_LAYER_MB * MB)}
    bench.controller.build("bench:topped", f"FROM {image}\nCOPY top /\n", top)
    sent = bench.ship("near", "topped")
    bench.controller("image", "rm", "bench:topped")
    pairs.figure(f"a new top layer of {TOP_LAYER_MB} MB ships, MB", sent, target=f"<= {TOP_LAYER_MB + 1}")


def main() -> None:
    small = "--small" in sys.argv
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sshd = stack.enter_context(Sshd(folder / "sshd"))
        controller, host = stack.enter_context(lasting_dockerd()), stack.enter_context(Dockerd())
        orch = stack.enter_context(contextlib.closing(Orch(folder / "work")))
        bench = Bench(orch, sshd, controller, host, stack.enter_context(SlowRelay(sshd.port)).port)
        workload, image = "base", BASE
        if not small:
            orch("image", "build", "--hosts", "near")
            arch = flavours.processor(os.uname().machine)
            workload, image = "ours", contexts.our_name(Recipe.of(flavours.choose(arch)), BASE, arch)
        pairs.figure("the image, MB", int(controller("image", "inspect", "-f", "{{.Size}}", image)) / MB)
        cold(bench, workload, image)
        warm(bench, workload, image)
        for words in (
            () if small else (["linpack", "--set", "n=6000"], ["gru-tagger", "--set", "layers=1", "--quick"])
        ):
            pairs.compare(
                f"{words[0]} in Docker over native",
                partial(bench.score, "docker", words),
                partial(bench.score, "native", words),
                target=">= 0.98",
                budget_s=90,
            )


if __name__ == "__main__":
    main()
