"""Each kind of webhook gets the payload that it takes."""

import re

import pytest

from orchestrator.errors import OrchError
from orchestrator.inventory import Alerts
from orchestrator.schedule import channels
from orchestrator.schedule.alerts import Message

from ..rig.webhook import SECRET, Discord, DiscordAsSlack, Teams, Webhook

SHORT = Message("orch nightly: 1 new", ["NEW a<b @here"])


def send(url, message=SHORT):
    channels.configured(Alerts(webhook=url))["webhook"](message)


@pytest.fixture(params=[Discord, Teams])
def hook(request):
    with request.param() as server:
        yield server


def test_the_test_alert_shows_in_the_channel(orch, hook):
    orch.inventory("hosts: {a: {}}\nalerts: {webhook: '${HOOK}'}")
    orch.env["HOOK"] = hook.url
    said = orch("schedule", "test-alert").stdout
    assert said.startswith("webhook: accepted, but" if isinstance(hook, Teams) else "webhook: delivered")
    assert len(hook.texts) == 1 and "orch: test alert\nFindings of scheduled passes" in hook.texts[0]


@pytest.mark.parametrize("kind", [Webhook, DiscordAsSlack])
def test_other_receivers_get_only_the_text_and_only_once(kind):
    with kind() as hook:
        send(hook.url)
        assert hook.bodies == [{"text": "orch nightly: 1 new\nNEW a&lt;b @\u200bhere"}]
        hook.throttled = ["0"]
        with pytest.raises(OrchError, match="HTTP 429"):
            send(hook.url)


def test_a_flow_that_reads_the_text_still_finds_it():
    with Teams() as hook:
        send(hook.url)
    assert hook.bodies[0]["text"] == "orch nightly: 1 new\nNEW a&lt;b @\u200bhere"


def test_text_stays_text(hook):
    plain = "NEW gpu_1_a **x** [a](b) <@80351110224678912> @everyone a&b <at>x</at>"
    send(hook.url, Message("orch _a_", [plain, "``` # b `", "{{{DATE(2017-02-14T06:08:39Z)}} ``"]))
    assert plain in hook.texts[0] and not hook.markup and not getattr(hook, "rung", [])


@pytest.mark.parametrize("filler", ["x", "\U0001f525", '"<'])
@pytest.mark.parametrize("count", [1, 30, 150, 2000])
def test_a_long_message_is_cut_and_says_so(hook, filler, count):
    send(hook.url, Message("orch", [f"NEW gpu-{number} {filler * 3000}" for number in range(count)]))
    (text,) = hook.texts
    shown = re.findall(r"^NEW gpu-\d+ .*\.\.\.$", text, re.M)
    counted = re.findall(r"and (\d+) more", text)
    assert len(shown) >= min(count, 15) and len(shown) + sum(map(int, counted)) == count


def test_a_rate_limit_is_waited_out_unless_it_lasts(hook):
    hook.throttled = ["0.05", "0"]
    send(hook.url)
    assert (len(hook.bodies), len(hook.texts)) == (3, 1)
    for hook.throttled in (["0"] * 3, ["1337"]):
        with pytest.raises(OrchError, match=r"HTTP 429.*again later") as raised:
            send(hook.url)
        assert SECRET not in str(raised.value) and not hook.throttled
    assert len(hook.texts) == 1


def test_a_rate_limit_that_names_no_time_gets_a_pause():
    with Teams() as hook:
        hook.throttled = [None]
        send(hook.url)
    assert len(hook.texts) == 1


def test_a_message_that_discord_did_not_save_is_not_delivered():
    with Discord() as hook:
        send(f"{hook.url}?thread_id=7&wait=false")
        assert hook.threads == ["7"]
        hook.saves = False
        with pytest.raises(OrchError, match="HTTP 500"):
            send(f"{hook.url}?wait=false")
