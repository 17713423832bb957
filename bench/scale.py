"""The cost of reaching one host, a hundred and a thousand, on loopback, beside ssh, clush and Ansible."""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.rig.cli import Orch
from tests.rig.sshd import Sshd, public

from .pairs import compare, figure, seconds

TOOLS = Path(sys.executable).parent


def quietly(*command: object, **env: str) -> None:
    subprocess.run(
        list(map(str, command)),
        check=True,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=os.environ | env,
    )


def one_host(orch: Orch, sshd: Sshd) -> None:
    def ours() -> float:
        return seconds(lambda: orch("run", "--hosts", "h0001", "--trials", 1, "--", "true"))

    def allowed() -> float:
        return 4 * seconds(lambda: quietly("ssh", "-F", sshd.config, "h0001", "true")) + 2

    ours()
    compare("run -- true on one host, over 4 x ssh + 2 s", ours, allowed, "<= 1")


def hundred_hosts(orch: Orch, sshd: Sshd) -> None:
    def probe() -> float:
        return seconds(lambda: orch("probe", "--hosts", "own*", "--json"))

    def first_contact() -> float:
        shutil.rmtree(orch.dir / "hosts")  # every host's own workdir, and with it all that orch caches
        return probe()

    def clush() -> float:
        command = [TOOLS / "clush", "-S", "-o", f"-F {sshd.config}", "-w", "h[0001-0100]", "true"]
        return seconds(lambda: quietly(*command))

    def ansible() -> float:
        hosts = orch.dir / "ansible.ini"
        hosts.write_text(f"h[0001:0100] ansible_python_interpreter={sshd_python}\n")
        # Without connection sharing, which would make one login serve all the names of this one sshd.
        settings = {
            "ANSIBLE_SSH_ARGS": f"-F {sshd.config}",
            "ANSIBLE_PIPELINING": "1",
            "ANSIBLE_HOME": str(orch.dir),
        }
        return seconds(
            lambda: quietly(TOOLS / "ansible", "all", "-i", hosts, "-f", 8, "-m", "ping", **settings)
        )

    sshd_python = subprocess.check_output(
        ["ssh", "-F", sshd.config, "h0001", "command -v python3"], text=True
    ).strip()
    host = orch.json("probe", "--hosts", "own*", "--json")["hosts"][0]
    installed = sorted({*host["runtimes"], *host["runtime_problems"]} - {*host["missing_runtimes"]})
    print(f"runtimes installed: {', '.join(installed)}; working: {', '.join(host['runtimes'])}")
    compare("first probe of 100 hosts, over clush true", first_contact, clush, "<= 8", pairs=6, budget_s=300)
    compare("repeated probe of 100 hosts, over clush true", probe, clush, "<= 2.5", pairs=6)
    compare("repeated probe, over Ansible's ping", probe, ansible, "<= 0.4", pairs=6, budget_s=180)


def thousand_hosts(orch: Orch) -> None:
    peaks = []

    def run(count: int) -> float:
        started = time.perf_counter()
        words = ("run", "--hosts", f"h[0001-{count:04d}]", "--trials", 1, "--", "true")
        with (orch.dir / "said").open("w") as said:
            process = orch.start(*words, stdout=said, stderr=said, preexec_fn=_only_1024_files)
            _, status, usage = os.wait4(process.pid, 0)
        took = time.perf_counter() - started
        store = orch.store()
        good = sum(len(cell.values) == 1 for cell in store.cells(store.find_run("last")))
        assert (status, good) == (0, count), (orch.dir / "said").read_text()[-3000:]
        peaks.append(usage.ru_maxrss / 1024)
        return took

    run(100)
    compare("run -- true on 1,000 hosts, over 100", lambda: run(1000), lambda: run(100), "<= 12", pairs=3)
    figure("controller's peak memory, MB", max(peaks), "<= 500")


def _only_1024_files() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[1, 100, 1000])
    sizes = parser.parse_args().sizes
    with tempfile.TemporaryDirectory() as folder, Sshd(Path(folder, "sshd"), ["MaxStartups 100"]) as sshd:
        orch = Orch(Path(folder, "orch"))
        orch.use(sshd)
        machine = f"env: {{ORCH_MACHINE_ID: 'test-{orch.id}-{{name}}'}}"
        orch.inventory(f"""
            hosts:
              h[0001-1000]: {{{machine}}}
              own[001-100]: {{{machine}, workdir: "{orch.workdir("{name}")}"}}
            """)
        # As in a real fleet, each of the hundred has a name of its own to look up in known_hosts.
        names = [f"own{number:03d}" for number in range(1, 101)]
        aliases = "".join(f"Host {name}\n  HostKeyAlias {name}\n" for name in names)
        sshd.config.write_text(aliases + sshd.config.read_text())
        with sshd.known_hosts.open("a") as known:
            known.writelines(f"{name} {public(sshd.host_keys[0])}\n" for name in names)
        try:
            if 1 in sizes:
                one_host(orch, sshd)
            if 100 in sizes:
                hundred_hosts(orch, sshd)
            if 1000 in sizes:
                thousand_hosts(orch)
        finally:
            orch.close()


if __name__ == "__main__":
    main()
