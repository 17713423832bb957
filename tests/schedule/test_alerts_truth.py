"""What alerts say has become of a finding. Passes are real, or made-up nights through the same steps."""

import math
import random

import pytest

from orchestrator import health
from orchestrator.inventory import load
from orchestrator.records import Status
from orchestrator.schedule import alerts, confirm

from ..rig.nights import Nights, cell, probe
from ..rig.verified import Node
from ..rig.webhook import Webhook
from ..system.test_schedule_pass import idle_sysroot


class Watch:
    """Made-up passes. A second measurement gives what the first did."""

    def __init__(self, orch):
        self.orch, self.nights, self.inventory = orch, Nights(orch.store()), None

    def define(self, text):
        self.orch.inventory(text)
        self.inventory = load(self.orch.dir / "inventory.yaml")

    def night(self, *cells, **run):
        lines, store = [], self.nights.store
        first = self.nights.add(*cells, suite="nightly", **run)

        def again(suspects):
            store.load_traces(suspects)
            return self.nights.add(*suspects, suite="nightly", after=60, **run)

        checked = confirm.check(store, self.inventory, first, ["chat"], again)
        alerts.tell(store, "nightly", {"chat": lambda message: lines.extend(message.lines)}, *checked)
        return lines

    def as_the_release_kept_it(self, *outbox):
        known = self.nights.store.notes("alerts")["chat"]["open"]
        known = {
            key: {name: told[name] for name in ("title", "since", "suite")} for key, told in known.items()
        }
        self.nights.store.set_note("alerts", "chat", {"open": known, "outbox": outbox})

    def slow_down(self, **fields):
        """Leaves an open regression on `a`."""
        for score in (100, 100, 100, 70):
            lines = self.night(cell("a", score, **fields))
        assert words(lines) == ["NEW"]


@pytest.fixture
def watch(orch):
    return Watch(orch)


def words(lines):
    return [line.split()[0] for line in lines]


def closed(lines):
    """The reason of the only line."""
    assert words(lines) == ["CLOSED"], lines
    return lines[0].partition("): ")[2]


def test_real_passes_tell_one_cause_once_and_resolve_only_what_is_well(orch):
    sysroot = idle_sysroot(orch.dir / "sysroot")

    def define(quote="", names="abc"):
        hosts = ", ".join(
            f"{name}: {{local: true, {orch.host_keys(name, ORCH_SYSROOT=sysroot)}}}" for name in names
        )
        metric = "{name: speed, pattern: '([0-9]+)', unit: ops/s, higher_is_better: true}"
        orch.inventory(f"""
            hosts: {{{hosts}}}
            workloads: {{score: {{command: "cat {quote}{orch.dir}/speed{quote}", metric: {metric}}}}}
            suites: {{nightly: {{workloads: [score], trials: 1, runtime: native}}}}
            alerts: {{webhook: "{hook.url}"}}
        """)

    def night(speed, expect):
        (orch.dir / "speed").write_text(f"{speed}\n")
        told = len(hook.texts)
        orch("schedule", "run", "nightly", expect=expect)
        return [line for text in hook.texts[told:] for line in text.splitlines()]

    with Webhook() as hook:
        define()
        assert night(100, expect=0) == []
        orch("run", "--hosts", "a", "--runtime", "native", "--trials", "1", "--", "ehco hi", expect=1)
        assert "one-off commands, which are not judged: 1" in orch("check").stderr

        subject, line = night(70, expect=1)
        assert subject == "orch nightly: 1 new" and line.startswith("NEW a:cpu, b:cpu, c:cpu regression")
        subject, line = night(40, expect=1)
        assert subject == "orch nightly: 1 worse" and "60 % slower" in line

        orch("store", "rename-host", "a", "alpha")
        define("'", ["alpha", "b"])
        subject, *lines = night(40, expect=0)
    assert subject == "orch nightly: 3 closed"
    reasons = {line.split()[1]: line.partition("): ")[2] for line in lines}
    assert reasons["alpha:cpu"].startswith("history restarted, as the workload has a new version")
    assert reasons["b:cpu"] == reasons["alpha:cpu"] and "left the inventory" in reasons["c:cpu"]


@pytest.mark.parametrize(
    ("later", "reason"),
    [
        ({"version": "2"}, "history restarted, as the workload has a new version"),
        ({"machine": probe(model="GTX 1070")}, "history restarted, as the device is another model"),
        ({"unit": "TFLOPS"}, "history restarted, as the metric was redefined"),
    ],
)
def test_a_new_history_resolves_nothing(watch, later, reason):
    watch.slow_down()
    assert closed(watch.night(cell("a", 70, **later))).startswith(reason)


@pytest.mark.parametrize("kept", [True, False], ids=["now", "by the release"])
@pytest.mark.parametrize(("version", "score", "word"), [("1", 100, "RESOLVED"), ("2", 70, "CLOSED")])
def test_only_a_good_result_of_the_same_history_resolves(watch, kept, version, score, word):
    watch.slow_down()
    if not kept:
        watch.as_the_release_kept_it({"time": 1e9, "resolved": True, "text": "b unreachable"})
    *undelivered, line = watch.night(cell("a", score, version=version))
    assert line.startswith(word) and " a:gpu0 linpack n=auto regression" in line
    assert words(undelivered) == ([] if kept else ["RESOLVED"])


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (("check", "--accept", "a"), "it was accepted."),
        (("store", "label", "5", "no fans"), "run 0005, which showed it, was given another label."),
        (("store", "hide", "5"), "run 0005, which showed it, was hidden."),
    ],
)
def test_what_the_user_did_is_said(orch, watch, command, reason):
    watch.slow_down()
    if command[0] == "store":  # the first measurement, which the second had replaced
        orch(*command[:2], "4", *command[3:])
    orch(*command)
    assert closed(watch.night(cell("b", 100, workload="other"))) == reason


def test_hiding_the_good_runs_mends_nothing(orch, watch):
    watch.slow_down()
    for run in "123":
        orch("store", "hide", run)
    assert closed(watch.night(cell("a", 70))).startswith("it has not recovered")


def test_an_acceptance_that_counts_again_is_the_reason_given(orch, watch):
    watch.slow_down()
    assert "second look at 0004" in orch("runs", "5").stdout
    orch("check", "--accept", "a")
    assert closed(watch.night(cell("a", 70))) == "it was accepted."
    assert "second look at run 0004, whose results now count" in orch("store", "hide", "5").stderr
    assert words(watch.night(cell("a", 70))) == ["NEW"]
    orch("store", "unhide", "5")
    assert closed(watch.night(cell("a", 70))) == "it was accepted."


@pytest.mark.parametrize("edit", [{"version": "2"}, {"unit": "TFLOPS"}], ids=["workload", "metric"])
@pytest.mark.parametrize("kept", [True, False], ids=["now", "by the release"])
def test_an_outlier_that_outlives_an_edit_does_not_resolve_the_old_regression(watch, kept, edit):
    def night(first, others, **fields):
        return watch.night(cell("a", first, **fields), *(cell(host, others, **fields) for host in "bcd"))

    assert not any(night(100, 100) for _ in range(3))
    assert words(night(40, 70)) == ["NEW"]
    if not kept:
        watch.as_the_release_kept_it()
    new, ended = night(40, 70, **edit)
    assert new.startswith("NEW a:gpu0 linpack n=auto outlier")
    assert ended.startswith("CLOSED a:gpu0, b:gpu0, c:gpu0, d:gpu0 regression") and "restarted" in ended
    assert night(40, 70, **edit) == []
    [line] = night(70, 70, **edit)
    assert line.startswith("RESOLVED a:gpu0 linpack n=auto outlier")


def test_an_outlier_whose_twins_join_it_has_not_recovered(watch):
    assert words(watch.night(cell("a", 80), cell("b", 100), cell("c", 100))) == ["NEW"]
    lines = watch.night(cell("a", 80), cell("b", 80), cell("c", 80))
    assert words(lines) == ["NEW", "NEW", "CLOSED"] and "has not recovered" in lines[-1]


def test_a_renamed_host_keeps_what_was_told_and_accepted(orch, watch):
    for score in (100, 100, 100, 70):
        watch.night(cell("a", score), cell("b", score, workload="bert"))
    orch("check", "--accept", "b:gpu0", expect=1)
    assert closed(watch.night(cell("a", 70))) == "it was accepted."
    orch("store", "rename-host", "a", "x")
    orch("store", "rename-host", "b", "y")
    assert watch.night(cell("x", 70), cell("y", 70, workload="bert")) == []
    [line] = watch.night(cell("x", 100), cell("y", 70, workload="bert"))
    assert line.startswith("RESOLVED x:gpu0 linpack")


@pytest.mark.parametrize(
    ("suite", "fields", "run"),
    [
        ("{workloads: {job: {n: 1}}, label: cool}", {}, {"label": "cool"}),
        ("{workloads: {job: {n: 2}}}", {"params": {"n": 2}}, {}),
        ("{workloads: [gemm]}", {"workload": "gemm"}, {}),
    ],
)
def test_what_a_suite_no_longer_measures_is_closed_once_it_has_gone_on(orch, watch, suite, fields, run):
    def define(suite):
        workloads = "{job: {command: 'echo {n}', params: {n: 1}}}"
        watch.define(f"hosts: {{a: {{}}}}\nworkloads: {workloads}\nsuites: {{nightly: {suite}}}")

    define("{workloads: [job]}")
    job = {"workload": "job", "params": {"n": 1}}
    watch.slow_down(**job)
    assert watch.night(cell("a", 70, **job | fields), **run) == []  # as `--suite` with `--set` would
    orch("check", expect=1)
    define(suite)
    assert closed(watch.night(cell("a", 70, **job | fields), **run)).startswith(
        "history restarted, as its suite"
    )
    orch("check")


def test_a_failure_is_resolved_by_a_result_in_any_version_and_by_nothing_else(watch):
    assert words(watch.night(cell("a", Status.FAILED), cell("b", Status.TIMEOUT))) == ["NEW", "NEW"]
    well, skipped = watch.night(cell("a", 100, version="2"), cell("b", Status.SKIPPED))
    assert well.startswith("RESOLVED a:") and closed([skipped]) == "it has given no result since."


def test_losing_more_hardware_does_not_resolve_the_first_loss(watch):
    def night(**hardware):
        return watch.night(cell("a", 100, device="cpu", machine=probe(**hardware)))

    night(cards=3)
    assert words(night(cards=2, memory_gib=48)) == ["NEW", "NEW"]
    lines = night(cards=1, memory_gib=32)
    assert words(lines) == ["NEW", "WORSE", "CLOSED"] and "taken its place" in lines[-1]
    assert words(night(cards=3)) == ["RESOLVED", "RESOLVED"]


def test_a_lowered_expectation_is_not_met_by_the_host(watch):
    watch.define("hosts: {a: {expect: {at_least: {linpack: 500}}}, b: {expect: {at_least: {linpack: 90}}}}")
    assert words(watch.night(cell("a", 80), cell("b", 80))) == ["NEW", "NEW"]
    watch.define("hosts: {a: {expect: {at_least: {linpack: 50}}}, b: {expect: {at_least: {linpack: 90}}}}")
    well, edited = watch.night(cell("a", 95), cell("b", 95))
    assert well.startswith("RESOLVED b:") and closed([edited]) == "the host's `expect:` was edited."


@pytest.mark.parametrize("seed", range(3))
def test_a_fault_is_told_again_when_it_clearly_worsens_and_not_for_noise(watch, seed):
    rng = random.Random(seed)

    def nights(count, share):
        scores = (100 * share * math.exp(rng.gauss(0, 0.015)) for _ in range(count))
        return [line for score in scores for line in watch.night(cell("a", score))]

    assert nights(15, 1) == []
    assert words(nights(25, 0.91)) == ["NEW"]
    [line] = nights(15, 0.75)
    assert line.startswith("WORSE a:gpu0 linpack n=auto regression") and "When last told: " in line
    assert nights(3, 0.9) == nights(3, 0.75) == []


@pytest.mark.parametrize(("score", "expected"), [(69, []), (40, ["WORSE"])])
def test_what_slid_in_silence_under_the_release_is_told(watch, score, expected):
    watch.slow_down()
    watch.nights.series("a", [70, score, score])
    watch.as_the_release_kept_it()
    assert words(watch.night(cell("a", score))) == expected
    assert watch.night(cell("a", score)) == []


def test_a_card_below_its_bound_is_not_mended_by_falling_off_the_bus(watch):
    watch.define("hosts: {a: {expect: {at_least: {linpack: 98}}}}")
    two = probe(cards=2)
    assert words(watch.night(cell("a", 100, machine=two), cell("a", 97, "gpu1", machine=two))) == ["NEW"]
    lost, gone = watch.night(cell("a", 100))
    assert "GPUs: 1, down from 2" in lost and closed([gone]).startswith("gpu1 is gone")


def test_one_bad_measurement_does_not_make_a_fault_worse(watch):
    watch.slow_down()
    store, lines = watch.nights.store, []
    run = watch.nights.add(cell("a", 30))
    checked = confirm.check(store, None, run, ["chat"], lambda _: watch.nights.add(cell("a", 70), after=60))
    alerts.tell(store, "nightly", {"chat": lines.append}, *checked)
    assert lines == []


def test_a_count_of_errors_is_told_again_at_ten_times(watch):
    def night(errors):
        made = cell("a", 100, machine=(node := Node(1).count("gpu0", ecc_uncorrected=errors)).probe)
        made.machine.counters = node.counters
        return words(watch.night(made))

    assert [night(errors) for errors in (2, 5, 19, 20, 150, 0)] == [
        ["NEW"],
        [],
        [],
        ["WORSE"],
        [],
        ["RESOLVED"],
    ]


def test_a_large_fleet_waits_for_a_second_night_unless_the_drop_is_glaring(orch, watch):
    rng = random.Random(1)

    def night(**shares):
        hosts = [f"h{number}" for number in range(25)]
        return watch.night(*(cell(h, 100 * shares.get(h, 1) * rng.gauss(1, 0.015)) for h in hosts))

    assert not any(night() for _ in range(8))
    [line] = night(h1=0.88, h2=0.88, h3=0.6)
    assert line.startswith("NEW h3:gpu0")
    assert health.findings(watch.nights.store, None, ["h1"])[0].to_json()["confirmed"] is False
    assert "Not confirmed" in orch("check", "--hosts", "h1", expect=1).stdout
    assert {line.split()[1] for line in night(h1=0.88, h3=0.6)} == {"h1:gpu0"}


def noisy_fleet(watch, hosts, nights):
    """Gives a function for one more night, in which hosts score exactly their `shares` of 100."""
    rng = random.Random(1)
    for _ in range(nights):
        watch.nights.add(*(cell(f"h{n}", 100 * rng.gauss(1, 0.02) if n > 2 else 100) for n in range(hosts)))

    def night(machine=None, **shares):
        names = (f"h{n}" for n in range(hosts))
        return watch.night(*(cell(h, 100 * shares.get(h, 1), machine=machine) for h in names))

    return night


def test_a_drop_by_a_quarter_waits_for_nothing_and_one_by_a_fifth_for_one_night(watch):
    """In a fleet this large and young, neither is beyond chance."""
    night = noisy_fleet(watch, 150, 3)
    assert [line.split()[:2] for line in night(h0=0.75, h1=0.8)] == [["NEW", "h0:gpu0"]]
    assert [line.split()[:2] for line in night(h0=0.75, h1=0.8)] == [["NEW", "h1:gpu0"]]


@pytest.mark.parametrize(("driver", "expected"), [("560.28", ["NEW"]), ("550.54", [])])
def test_three_hosts_that_fall_with_one_change_are_told_at_once(watch, driver, expected):
    night = noisy_fleet(watch, 25, 8)
    assert words(night(probe(driver=driver), h0=0.85, h1=0.85, h2=0.85)) == expected


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        ((0.85, 0.9, 0.94), []),
        ((0.81, 0.87, 0.87, 0.95), []),
        ((0.81, 0.87, 0.87, 0.87), ["NEW"]),
        ((0.89, 0.89), ["NEW"]),
    ],
)
def test_a_room_is_told_if_it_stays_down_and_not_while_it_recovers(watch, shares, expected):
    rng = random.Random(1)

    def cells(room):
        return [cell(f"h{n}", 100 * (room if n < 16 else 1) * rng.gauss(1, 0.008)) for n in range(40)]

    for night in range(12):
        watch.nights.add(*cells(1.02 if night % 2 else 0.98))
    assert [word for share in shares for word in words(watch.night(*cells(share)))] == expected


@pytest.mark.parametrize(("second", "expected"), [(0.9, []), (0.85, ["NEW"])])
def test_so_is_one_whose_hosts_never_moved_together_before(watch, second, expected):
    night, room = noisy_fleet(watch, 80, 12), [f"h{n}" for n in range(16)]
    assert night(**dict.fromkeys(room, 0.85)) == []
    assert words(night(**dict.fromkeys(room, second))) == expected


def test_a_room_is_told_whole_though_its_hosts_moved_with_others_before(watch):
    """Of each one's 15 neighbours, 7 fell as far, 1 fell less, and 7 are well."""
    room = dict.fromkeys([*range(8), *range(16, 24)], 0.88) | {8: 0.935, 24: 0.935}

    def cells(shares):
        return [cell(f"h{n}", 100 * shares.get(n, 1)) for n in range(50)]

    for night in range(12):
        swings = (1.01, 0.99) if night % 2 else (0.99, 1.01)
        watch.nights.add(*cells({n: swings[n // 16] for n in range(32)}))
    assert watch.night(*cells(room)) == []
    [line] = watch.night(*cells(room))
    assert line.startswith("NEW h[0-7,16-23] regression")


@pytest.mark.parametrize("size", [8, 9, 11])
def test_a_small_room_is_told_on_its_second_night_too(watch, size):
    def cells(room, others):
        return [cell(f"h{n}", 100 * (room if n < size else others)) for n in range(40)]

    for room, others in [(1.01, 0.99), (0.99, 1.01)] * 6:
        watch.nights.add(*cells(room, others))
    assert watch.night(*cells(0.88, 1)) == []
    [line] = watch.night(*cells(0.88, 1))
    assert line.startswith(f"NEW h[0-{size - 1}] regression")


def test_older_faults_elsewhere_do_not_confirm_a_host_that_dips_with_its_room(watch):
    def cells(room, faulty=1, first=1):
        shares = [room * first, *[room] * 15, *[1] * 32, *[faulty] * 12]
        return [cell(f"h{n}", 100 * share) for n, share in enumerate(shares)]

    for night in range(12):
        watch.nights.add(*cells(1.01 if night % 2 else 0.99))
    assert [word for _ in range(3) for word in words(watch.night(*cells(1, 0.88)))] == ["NEW"]
    assert not any(watch.night(*cells(0.965, 0.88, first=0.94)) for _ in range(4))
    [dip] = health.findings(watch.nights.store, None, ["h0"])
    assert (dip.kind, dip.confirmed) == ("regression", False)


@pytest.mark.parametrize(("hosts", "cards"), [(1, 10), (10, 1)])
@pytest.mark.parametrize(
    "nights", [[(0.85, 0.88), (0.94, 0.97)], [(0.925, 0.97)] * 2], ids=["recovers", "dips"]
)
def test_nor_does_a_fault_elsewhere_that_begins_on_the_same_night(watch, nights, hosts, cards):
    def cells(first, room, faulty):
        shares = [first, *[room] * 19, *[1] * 30]
        return [cell(f"h{n}", 100 * share) for n, share in enumerate(shares)] + [
            cell(f"far{n}", 100 * faulty, device=f"gpu{card}", machine=probe(cards=cards))
            for n in range(hosts)
            for card in range(cards)
        ]

    for swing in (1.008, 1.008, 0.992, 0.992) * 3:
        watch.nights.add(*cells(swing, swing, 1))
    for first, room in nights:
        watch.nights.add(*cells(first, room, 0.88))
    [dip] = (each for each in health.findings(watch.nights.store, None, ["h0"]) if each.kind == "regression")
    assert not dip.confirmed


@pytest.mark.parametrize(
    ("own", "near", "far", "confirmed"),
    [
        pytest.param((1, 0.92, 0.92), 0.88, 0.88, True, id="it fell with them"),
        pytest.param((1, 0.94, 0.94), 0.88, 0.88, False, id="its own gap is too small"),
        pytest.param((0.94, 0.92, 0.92), 0.88, 0.88, False, id="it fell before them"),
        pytest.param((1, 0.92, 0.92), 0.945, 0.8, False, id="only the far ones fell enough"),
    ],
)
def test_when_the_hosts_that_fell_confirm_one_whose_neighbours_cannot(watch, own, near, far, confirmed):
    """Of h0's 15 neighbours, 7 fall to `near`, 1 by 4.5 %, and 7 are well."""

    def cells(first, near, far, slight, well):
        shares = [first, *[near] * 7, slight, *[well] * 7]
        others = [cell(f"far{n}", 100 * (far if n < 20 else 1)) for n in range(45)]
        return [cell(f"h{n}", 100 * share) for n, share in enumerate(shares)] + others

    for swing in (1.004, 1.004, 0.996, 0.996) * 3:
        watch.nights.add(*cells(swing, swing, 1, swing, swing))
    watch.nights.add(*cells(own[0], 1, 1, 1, 1))
    for first in own[1:]:
        watch.nights.add(*cells(first, near, far, 0.955, 1))
    [drop] = (each for each in health.findings(watch.nights.store, None, ["h0"]) if each.kind == "regression")
    assert drop.confirmed == confirmed


def test_a_fault_is_told_though_many_fell_with_it_and_are_well_again(watch):
    night = noisy_fleet(watch, 80, 12)
    assert night(h0=0.84, **{f"h{n}": 0.9 for n in range(3, 19)}) == []
    assert [line.split()[:2] for line in night(h0=0.89)] == [["NEW", "h0:gpu0"]]


@pytest.mark.parametrize(
    ("runs", "level", "score", "driver", "expected"),
    [
        (3, 1.4, 1, "550.54", []),
        (3, 1.4, 1, "560.28", ["NEW"]),
        (10, 1.4, 1, "550.54", ["NEW"]),
        (3, 1.1, 0.7, "550.54", ["NEW"]),
        (3, 2, 1.4, "550.54", ["NEW"]),
    ],
    ids=["luck", "a recorded change", "a level from many runs", "below its twins", "still far ahead"],
)
def test_coming_down_to_ones_twins_after_a_few_runs_is_no_alert(watch, runs, level, score, driver, expected):
    def cells(share, machine=None):
        return [cell("a", 100 * share, machine=machine), *(cell(f"h{n}", 100) for n in range(12))]

    for _ in range(runs):
        watch.nights.add(*cells(level))
    assert words(watch.night(*cells(score, probe(driver=driver)))) == expected
    assert "regression" in [finding.kind for finding in health.findings(watch.nights.store, None, ["a"])]


def test_a_driver_update_and_its_repair_are_one_line_each(watch):
    def night(score, driver):
        machine = probe(cards=2, driver=driver)
        places = [(f"gpu-{host:02}", f"gpu{card}") for host in range(1, 13) for card in range(2)]
        return watch.night(*(cell(host, score, device, machine=machine) for host, device in places))

    for _ in range(3):
        night(100, "550.54")
    [line] = night(80, "560.28")
    assert line.startswith("NEW gpu-[01-12] regression since")
    assert "24 results of linpack on 12 hosts" in line and "driver from 550.54 to 560.28" in line
    [line] = night(100, "550.54")
    assert line.startswith("RESOLVED gpu-[01-12] regression, 24 results of linpack on 12 hosts")
