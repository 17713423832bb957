"""One rule for secrets, in the store, the report and every export."""

import json
import re

import pytest

from orchestrator.records import Status
from orchestrator.redact import Secrets
from orchestrator.store import Store

from .rig.browser import embedded
from .rig.made_cells import cell, keep

FORMATS = ("json", "csv", "markdown", "prometheus")


def shared(orch):
    """The text of the report and of each export."""
    orch("report", "--out", "r.html")
    page = (orch.dir / "r.html").read_text()
    texts = {form: orch("export", "--format", form).stdout for form in FORMATS}
    return texts | {"report": re.sub(r'gzip">[^<]*', "", page) + str(embedded(page))}


def leaks(texts, secrets):
    return [(where, secret) for where, text in texts.items() for secret in secrets if secret in text]


def test_what_a_trial_prints_is_hidden_in_the_store_the_report_and_each_export(orch):
    names = ["HF_TOKEN", "TOKEN_2", "DB_PASS", "APIKEY", "AUTH_HEADER", "MY_CREDENTIALS", "SLACK_WEBHOOK"]
    env = {name: f"value-{number}-of-ours" for number, name in enumerate(names)}
    secrets = [*env.values(), "pw4x", "from-the-shell"]
    env |= {"INDEX": "https://me:pw4x@index.example.org", "MODE": "an-ordinary-value"}
    orch.env["WANDB_API_KEY"] = "from-the-shell"
    orch.inventory(f"hosts: {{here: {{local: true, workdir: '{orch.dir}/w', env: {json.dumps(env)}}}}}")
    printed = " ".join(f"${name}" for name in [*env, "WANDB_API_KEY"])
    orch("run", "--trials", 1, "--", f"echo {printed}; exit 1", expect=1)
    texts = shared(orch) | {"logs": orch("logs").stdout}
    texts |= {path.name: path.read_text("latin-1") for path in (orch.dir / ".orch").glob("*.*")}
    assert leaks(texts, secrets) == []
    for where in ("logs", "report"):
        assert texts[where].count("[secret]") > len(names) and "an-ordinary-value" in texts[where]


def test_what_the_report_hides_no_export_shows(orch):
    orch.inventory("""
        hosts: {box: {env: {HF_TOKEN: hf_abcdef123456}}}
        alerts:
          webhook: "https://hooks.example.org/T0/s3cr3tpath"
          email: {to: [a@example.org], from: b@example.org, server: example.org, password: "${SMTP}"}
    """)
    orch.env.update(SMTP="mail-word", OPENAI_KEY="sk-from-the-shell")
    secrets = ["hf_abcdef123456", "s3cr3tpath", "mail-word", "sk-from-the-shell", "hunter22", "tr0ub4dor"]
    secrets += ["eyJhbGci", "abcd1234", "98765432", "in-a-param"]
    text = (
        "hf_abcdef123456 https://hooks.example.org/T0/s3cr3tpath mail-word sk-from-the-shell "
        "--password hunter22 https://me:tr0ub4dor@x/ Bearer eyJhbGci"
    )
    details = {"said": [text], text: 1, "login": {"wandb_key": "abcd1234"}, "password": 98765432}
    failed = cell(workload=f"fetch {text}", label=text, status=Status.FAILED, reason=text, reproduce=text)
    good = cell(params={"api_key": "in-a-param", "flags": text}, details=details)
    good.machine.notes = failed.trials[0].reason = text
    keep(orch, failed, good)
    assert leaks(shared(orch), secrets) == []


def test_an_export_keeps_what_is_no_secret_and_imports_to_the_same_cases(orch):
    orch.inventory("hosts: {box: {env: {DB_PASSWORD: postgres, MAX_TOKENS: '100000', TOKENIZER: bert-base}}}")
    params = {"max_tokens": 1024, "eos_token": 50256, "sort_key": "length", "model": "bert-base", "n": 100000}
    details = {"bytes_per_token": 1048576, "forward_pass": "fused", "use_token": True, "last_token": 0.123456}
    said = "orch run --set max_tokens=1024 --set eos_token=50256 # ms_per_token=1.25"
    original = cell("postgres", workload="postgres", version="postgres-16", params=params, details=details)
    original.reproduce = said
    keep(orch, original)
    (orch.dir / "all.json").write_text(orch("export").stdout)
    orch("--store", "other", "import", "all.json")
    (copy,) = Store(orch.dir / "other").cells()
    assert (copy.host, copy.case, copy.values) == (original.host, original.case, original.values)
    assert (copy.details, copy.reproduce) == (details, said)


def test_cases_that_differ_only_in_a_secret_stay_apart(orch):
    keep(orch, *(cell(params={"api_key": key}) for key in ("first-key", "second-key", "first-key")))
    assert [each["params"]["api_key"] for each in orch.cells()] == ["[secret]", "[secret] 2", "[secret]"]
    assert orch("export", "--format", "prometheus").stdout.count("\norch_result_value{") == 2


def test_a_broken_inventory_does_not_stop_an_export(orch):
    keep(orch, cell())
    orch.inventory("hosts: 7")
    done = orch("export")
    assert len(json.loads(done.stdout)["cells"]) == 1 and "not checked for its secrets" in done.stderr


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("developer_token=abcdef", "developer_token=[secret]"),
        ("https://me:p@ssword@x/y", "https://x/y"),
        ("ms_per_token=1.25 tokens=4096", "ms_per_token=1.25 tokens=4096"),
    ],
)
def test_guesses(text, shown):
    assert Secrets().text(text) == shown
    assert Secrets.for_storing({}).text(text) == text


def test_an_ordinary_word_in_the_controllers_environment_changes_nothing_in_the_store(monkeypatch):
    for name, value in {"JETSON_PASSWORD": "nvidia", "DB_PASS": "123456", "SMTP_PASS": "hunter22"}.items():
        monkeypatch.setenv(name, value)
    trial = {"details": {"backend": "nvidia", "checksum": "9123456"}, "trace": {"log": "1234567 ops/s"}}
    assert Secrets.for_storing({}).data(trial) == trial
    assert Secrets.for_storing({}).text("hunter22") == "[secret]"
    assert Secrets.for_storing({"DB_PASS": "123456"}).text("123456") == "[secret]"
    assert Secrets.for_sharing().text("nvidia 123456") == "[secret] [secret]"


def test_the_store_keeps_the_names_that_analysis_goes_by():
    env = {"INDEX": "https://me:data@example.org", "AUTH_USER": "nvidia", "PASS_ON": "status"}
    secrets = Secrets.for_storing(env | {"CLUSTER_KEY": "rack-a1"})
    details = {
        "phases": {"data": 0.5, "metadata": 0.25},
        "node_names": ["rack-a1-01", "rack-a1-02"],
        "slowest_node": "rack-a1-02",
    }
    trial = {"kind": "trial", "cause": "exit-status", "details": details}
    probe = {"kind": "probe", "probe": {"hostname": "rack-a1-01", "gpus": [{"vendor": "nvidia"}]}}
    assert (secrets.data(trial), secrets.data(probe)) == (trial, probe)
    assert secrets.data({"details": {"said": ["rack-a1"]}}) == {"details": {"said": ["[secret]"]}}


def test_a_secret_is_hidden_where_a_program_prints_it_escaped():
    env = {"DB_PASSWORD": 'pa$$ w\u00f6rd"x', "TLS_KEY": "line-one\nline-two\n"}
    printed = f"{json.dumps(list(env.values()))} {list(env.values())!r}"
    assert Secrets.for_storing(env).text(printed) == """["[secret]", "[secret]"] ['[secret]', '[secret]']"""
