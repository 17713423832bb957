"""A scheduled pass collects what earlier passes left on the hosts."""

from ..rig.sshd import Relay
from ..rig.trials import Gate, assert_nothing_left, processes_of, stored
from ..rig.wait import until
from ..rig.webhook import Webhook
from .test_schedule_pass import idle_sysroot

PASS = ("schedule", "run", "nightly")


def fleet(orch, hook, **hosts):
    sysroot = idle_sysroot(orch.dir / "sysroot")
    keys = (f"{name}: {{{own}, {orch.host_keys(name, ORCH_SYSROOT=sysroot)}}}" for name, own in hosts.items())
    orch.inventory(f"""
        hosts: {{{", ".join(keys)}}}
        workloads: {{w: {{command: 'sh gate.sh; echo 1 s', files: [gate.sh], metric: {{pattern: '(1) s'}}}}}}
        suites: {{nightly: {{workloads: [w], trials: 1, hosts_at_once: 1, schedule: "0 3 * * *"}}}}
        alerts: {{webhook: "{hook.url}"}}
    """)


def kill_a_pass(orch):
    gate = Gate(orch)
    first = orch.start(*PASS)
    try:
        gate.await_start()
        first.kill()
        first.wait()
    finally:
        gate.open()
    until(lambda: not processes_of(orch.dir))
    return gate


def test_the_next_pass_collects_a_killed_one_and_starts_none_of_its_work(orch):
    with Webhook() as hook:
        fleet(orch, hook, a="local: true", b="local: true")
        gate = kill_a_pass(orch)
        assert "run 0001 of nightly has not been collected" in orch("schedule", "list").stderr
        done = orch(*PASS)
    assert "The pass of run 0001 was cut off. Collected now: " in done.stdout
    assert "an earlier one did not finish" in done.stderr and "No findings" not in done.stderr
    (told,) = hook.texts
    assert "run 0001 was cut off" in told
    assert sorted(cell.status for cell in stored(orch) if cell.run.id == 1) == ["cancelled", "ok"]
    assert len(gate.pids("started")) == 3
    assert_nothing_left(orch)


def test_a_host_that_stays_down_is_told_and_collected_when_it_is_back(orch, sshd):
    orch.use(sshd)
    with Webhook() as hook, Relay(sshd.port) as relay:
        fleet(orch, hook, a=f"port: {relay.port}")
        kill_a_pass(orch)
        inventory = orch.dir / "inventory.yaml"  # the new passes go round the relay
        inventory.write_text(inventory.read_text().replace(f"port: {relay.port}", "local: true"))
        set_timeout = "UPDATE runs SET plan = json_set(plan, '$.hosts.a.connect_timeout', ?)"
        with orch.store().transaction() as db:
            db.execute(set_timeout, [0.3])
        relay.freeze()
        assert "Run 0001 is not collected from a" in orch(*PASS, expect=3).stdout
        assert [cell.status for cell in stored(orch)] == ["unreachable", "ok"]
        relay.resume()
        with orch.store().transaction() as db:
            db.execute(set_timeout, [20])
        assert "Collected now: a" in orch(*PASS).stdout
    assert [cell.status for cell in stored(orch)] == ["ok"] * 3
    told, resolved = hook.texts
    assert "NEW" in told and "--forget" in told and "RESOLVED" in resolved
