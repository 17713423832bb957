"""The readers of the health counters, on real captures and on damaged answers."""

import os
import random

import pytest

from orchestrator.agent.hardware import sysfs
from orchestrator.agent.hardware.counters import Reader, kernel_log, nvidia
from orchestrator.agent.hardware.probe import amd, gpus, system
from orchestrator.agent.protocol.counters import COUNTERS, NodeCounters, Snapshot
from orchestrator.agent.protocol.probe import Gpu
from orchestrator.analysis import counters, xids
from tests.rig import fake_nvidia_smi, needs
from tests.rig.hardware import AMD, EDAC, Nvidia, Tree

ECC = ["ecc_uncorrected", "ecc_corrected", "ecc_uncorrected_lifetime", "ecc_corrected_lifetime"]
REMAPS = ["remapped_rows", "remap_pending", "remap_failed"]
BASIC = ["pcie_replays", "reset_needed"]
CARD = Gpu(vendor="nvidia", pci_bus_id="0000:0a:00.0")


def capture(name):
    return needs.shared(f"captures/nvidia-smi-xml/{name}.xml").read_text()


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_SYSROOT", str(tmp_path / "root"))
    return Tree(tmp_path / "root")


@pytest.fixture
def cards(tmp_path, monkeypatch, tree):
    made = Nvidia(tmp_path / "bin", ecc=True)
    for name, value in made.env.items():
        monkeypatch.setenv(name, value)
    return made


@pytest.mark.parametrize(
    ("name", "zero", "unread"),
    [
        ("a100-sxm4-v12", BASIC + ECC, REMAPS),  # in MIG mode
        ("tesla-t4", ["pcie_replays", "retired_pages", "retirement_pending", *ECC], []),
        ("rtx-4000-sff-ada-v13", [*BASIC, *REMAPS, "repair_pending"], []),  # ECC is off
        ("rtx-3080-v13", [*BASIC, "repair_pending"], []),
        ("rtx-3060-v12", BASIC, []),
        ("rtx-3090-v12", ["pcie_replays"], []),
        ("quadro-p400", ["pcie_replays"], []),
        ("gtx-1070-ti", [], []),
    ],
)
def test_healthy_captures(name, zero, unread):
    (report,) = nvidia.reports(capture(name))
    assert nvidia.parse(report) == dict.fromkeys(zero, 0) | dict.fromkeys(unread)


@pytest.mark.parametrize(
    ("name", "element", "value", "expected"),
    [
        ("a100-sxm4-v12", "dram_uncorrectable>0", 2, {"ecc_uncorrected": 2, "ecc_corrected": 0}),
        ("a100-sxm4-v12", "dram_uncorrectable>0", "Unknown Error", {"ecc_uncorrected": None}),
        ("a100-sxm4-v12", "drain_and_reset_recommended>No", "Yes", {"reset_needed": 1}),
        (
            "a100-sxm4-v12",
            "replay_counter>0",
            "GPU requires reset",
            {"pcie_replays": None, "reset_needed": 1},
        ),
        ("tesla-t4", "pending_retirement>No", "Yes", {"retirement_pending": 1}),
        ("rtx-3080-v13", "gpu_recovery_action>None", "Reboot", {"reset_needed": 1}),
        ("rtx-3080-v13", "gpu_recovery_action>None", "Insufficient Permissions", {"reset_needed": None}),
        ("rtx-3080-v13", "sram_uncorrectable_secded>N/A", 1, {"ecc_uncorrected": 1}),
        ("rtx-3080-v13", "current_ecc>N/A", "Enabled", dict.fromkeys(ECC)),
        ("rtx-4000-sff-ada-v13", "remapped_row_failure>No", "Yes", {"remap_failed": 1, "remap_pending": 0}),
        (
            "rtx-4000-sff-ada-v13",
            "remapped_row_failure>No",
            "GPU requires reset",
            {"remap_failed": None, "reset_needed": 1},
        ),
        ("rtx-3080-v13", "channel_repair_pending>No", "Yes", {"repair_pending": 1}),
        ("rtx-3080-v13", "tpc_repair_pending>No", "Yes", {"repair_pending": 1}),
        ("rtx-3080-v13", "unrepairable_memory>N/A", "Yes", {"beyond_repair": 1}),
        ("rtx-3060-v12", "sram_threshold_exceeded>N/A", "Yes", {"beyond_repair": 1}),
        ("quadro-p400", "total>N/A", 3, {"ecc_corrected": 3}),
    ],
)
def test_a_fault_in_a_capture(name, element, value, expected):
    text = capture(name).replace(f"<{element}<", f"<{element.partition('>')[0]}>{value}<", 1)
    assert nvidia.parse(nvidia.reports(text)[0]).items() >= expected.items()


def test_a_damaged_report_never_gives_a_fault_or_an_error():
    text, chance = capture("a100-sxm4-v12"), random.Random(1)
    for _ in range(100):
        start = chance.randrange(len(text))
        damaged = text[:start] + chance.choice(["", "<", "\0\n"]) + text[start + chance.randrange(3000) :]
        for found in map(nvidia.parse, nvidia.reports(damaged)):
            assert found.keys() <= COUNTERS.keys() and not any(found.values())


def test_the_stand_in_offers_no_field_that_the_driver_lacks():
    offered = needs.shared("captures/nvidia-smi-csv/help-query-gpu_590.txt").read_text()
    assert [field for field in fake_nvidia_smi.HELP.split() if field not in offered] == []


def test_partitions_share_their_cards_counters_and_a_driver_may_fail(cards):
    cards.set(0, ecc_mode="Disabled", pcie_replays=7)
    whole = CARD.replace(uuid=cards.uuids[0])
    reader = Reader([whole.part("MIG 1g.5gb", f"MIG-{n}", None).replace(index=n) for n in (0, 1)])
    before = reader.read("before")
    assert [before.devices[name]["pcie_replays"] for name in before.ecc_off] == [7, 7]
    cards.behave(error="Failed to initialize NVML: Unknown Error")
    after = reader.read("after")
    assert after.problems["gpu1"] == "nvidia-smi: Failed to initialize NVML: Unknown Error"
    assert (after.devices, after.lost, after.xids) == ({}, [], {})
    assert "gpu0" in counters.readings(NodeCounters(after, after)).problems


def test_xids_in_each_form_and_only_the_kernels_own(cards):
    log = kernel_log.follow()
    records = [
        "4,1,1,-;NVRM: Xid (0000:0a:00): 31, Ch 0000000b",
        "4,2,2,-,caller=T7;NVRM: Xid (PCI:0000:0A:00 GPU-I:05): 94, pid=7062, Contained",
        "12,3,3,-;NVRM: Xid (PCI:0000:0a:00): 79, written by a program",
        "4,4,4,-;NVRM: Xid (PCI:0001:0a:00): 79, of another card",
        *["4,5,5,-;NVRM: Xid (PCI:0000:0a:00): 13, again"] * 500,
        "4,6,6,-;NVRM: Xid (PCI:0000:0a:00): 48, pid='<unknown>'",
    ]
    cards.log.write_text(text := "\n".join(records) + "\n")
    assert log.close({"gpu0": CARD}) == ({"gpu0": [31, 94, *[13] * 10, 48]}, False)
    assert cards.log.read_text() == text
    causes = [xids.describe(code).cause for code in (13, 31, 43, 45, 48, 79, 63, 999)]
    assert causes == ["program"] * 4 + ["hardware", "hardware", "harmless", "unclear"]


def test_a_log_that_is_a_dummy_or_was_overrun_is_unknown(cards, monkeypatch):
    log, answers = kernel_log.follow(), [BlockingIOError, BrokenPipeError]

    def read(descriptor, size):
        raise answers.pop()

    with monkeypatch.context() as patched:
        patched.setattr(os, "read", read)
        assert log.close({"gpu0": CARD}) == ({}, True)
    for seen, known in (({}, None), ({"gpu0": [13]}, None), ({"gpu0": [79]}, {"gpu0": [79]})):
        assert counters.readings(NodeCounters(after=Snapshot(xids=seen, missed_xids=True))).xids == known
    cards.log.unlink()
    cards.log.symlink_to(os.devnull)
    assert kernel_log.follow() is None


def test_amd_files_and_what_cannot_be_read(tree):
    tree.amd_card().amd_counters(corrected=4, replays=9, pages="RPF").edac()
    files = {
        "serial_number": "PCB046982-0071",
        "vbios_version": "113-D0501100-109",
        "max_link_speed": "16.0 GT/s",
    }
    files |= {"pp_dpm_mclk": "0: 167Mhz *\n1: 945Mhz", "hwmon/hwmon0/power1_cap_default": 250_000_000}
    tree.write(AMD, files)
    (card,), _ = amd.describe()
    identity = (card.serial, card.vbios, card.default_power_limit_w, card.max_memory_clock_mhz)
    assert identity == ("PCB046982-0071", "113-D0501100-109", 250, 945) and card.best_generation is None
    tree.write(AMD, {"../max_link_speed": "8.0 GT/s PCIe"})
    assert amd.describe()[0][0].best_generation == 3
    pages = {"retired_pages": 1, "retirement_pending": 1, "retirement_failed": 1}
    expected = {"pcie_replays": 9, "ecc_uncorrected": 0, "ecc_corrected": 4, **pages}
    assert Reader([card]).read("before").devices["gpu0"] == expected
    tree.write(
        AMD, {"ras/gfx_err_count": "Query currently inaccessible", "power/runtime_status": "suspended"}
    )
    (tree.root / EDAC / "mc0/ue_count").unlink()
    read = counters.readings(NodeCounters(Reader([card]).read("before")))
    assert read.unread == {"gpu0": {"pcie_replays", "ecc_uncorrected"}, "cpu": {"edac_uncorrected"}}
    assert read.before["gpu0"]["ecc_corrected"] == 4


@pytest.mark.parametrize(
    ("files", "uncorrected", "corrected"),
    [
        ({"aca_umc": "ue: 1\nce: 4\nde: 2", "aca_gfx": "ue: 0\nce: 1\nde: 0"}, 3, 5),  # an MI300
        ({"umc_err_count": "ue: 1\nce: 4\nde: 0", "aca_umc": "ue: 1\nce: 4\nde: 0"}, 1, 4),
        ({"aca_umc": "Query currently inaccessible"}, None, None),
        ({"features": "feature mask: 0x3fff"}, None, None),
    ],
)
def test_each_form_of_amds_error_counts(tree, files, uncorrected, corrected):
    tree.amd_card().write(f"{AMD}/ras", files)
    found = Reader(amd.describe()[0]).read("before").devices["gpu0"]
    assert found == {"ecc_uncorrected": uncorrected, "ecc_corrected": corrected}


@pytest.mark.parametrize(("target", "found"), [("gfx90a", {"pcie_replays": 0}), ("gfx1100", {})])
def test_the_replays_of_rdna_are_a_constant_and_no_reading(tree, target, found):
    tree.amd_card().write(AMD, {"pcie_replay_count": 0})
    card = amd.describe()[0][0].replace(gfx_target=target)
    assert Reader([card]).read("before").devices["gpu0"] == found


def test_a_warning_that_quotes_a_cards_row_has_no_serial(cards):
    cards.set(0, name="Tesla T4", power="[GPU requires reset]")
    (card,), (warning,) = gpus.describe()
    assert card.serial == "1324021000000" and "GPU requires reset" in warning.message
    assert "132402" not in warning.message


def test_a_counter_that_fell_was_reset():
    before, after = (Snapshot({"gpu0": {"pcie_replays": count}}) for count in (50, 3))
    assert counters.readings(NodeCounters(before, after)).rise("gpu0", "pcie_replays") == 3


def test_placeholders_in_firmware_are_unknown(tree):
    dmi = {"sys_vendor": "System manufacturer", "product_name": "System Product Name"}
    dmi |= {"product_serial": "To Be Filled By O.E.M.", "board_serial": "190436521900123"}
    tree.write("sys/class/dmi/id", {**dmi, "board_vendor": "ASUSTeK", "board_name": "PRIME X570-P"})
    found = system.describe(str(tree.root))
    assert (found.model, found.board, found.serial) == (None, "ASUSTeK PRIME X570-P", "190436521900123")
    assert not any(map(sysfs.filled_in, ["0000000000000", "N/A", "Default string", "Not Specified", "", 0]))
