"""The user's ssh config, keys and known_hosts mean the same under every `transport`."""

import os
import socket
import subprocess
import threading

import pytest

from orchestrator.errors import Unreachable

from ..rig.sshd import Relay, Sshd, keygen, public
from .client import Client, certify


@pytest.fixture(params=["auto", "fabric", "openssh"])
def client(request, server, tmp_path):
    return Client(server, tmp_path, request.param)


def set_passphrase(key):
    subprocess.run(
        ["ssh-keygen", "-p", "-a", "1", "-N", "secret", "-f", key], check=True, capture_output=True
    )


def test_include_match_and_interactive_settings(client, server):
    (client.dir / "more").write_text(f"Match originalhost box\n  Port {server.port} # a comment\n")
    lines = [f'Include "{client.dir}/more"', "Port 1", "RequestTTY force", "RemoteCommand tmux attach"]
    assert client.login(*lines, command="test -t 0 || echo plain") == "plain"


def test_a_config_that_sends_ssh_to_the_background(client, server):
    assert client.login(f"Port {server.port}", "ForkAfterAuthentication yes") == "hello"


def test_inventory_beats_the_config_and_extra_options_beat_both(client, server):
    assert client.login("Port 1", "User nobody-here", port=server.port, user=server.user) == "hello"
    assert client.login("Port 1", port=2, extra={"Port": str(server.port)}) == "hello"


def test_a_broken_config_is_named_with_its_line(client):
    assert "line 1" in client.refusal("Prot 22")


def test_a_chain_of_jump_hosts_is_dialled_in_order(client, server, tmp_path):
    client.know(f"any {client.host_key}")
    with Relay(server.port) as last:  # noqa: SIM117
        # The first hop may forward only to the second, so the reverse order cannot work.
        with Sshd(tmp_path / "first", [f"PermitOpen 127.0.0.1:{last.port}"]) as first:
            first.authorize(server.key)
            client.know(f"any {client.host_key}", f"one {public(first.host_keys[0])}")
            hops = ["Host one", f"Port {first.port}", "HostKeyAlias one", "Host *", "HostKeyAlias any"]
            chain = f"ProxyJump one,{server.user}@two:{last.port}"
            assert client.login("Host box", chain, *hops) == "hello"
            nested = ["Host box", "ProxyJump two", "Host two", f"Port {last.port}", "ProxyJump one"]
            assert client.login(*nested, *hops) == "hello"
            assert (first.logins(), last.connections) == (2, 2)


def test_jump_loops_and_none(client):
    assert "loop" in client.refusal(
        "Host box a", "ProxyJump b", "Host b", "HostName 127.0.0.2", "ProxyJump a"
    )
    assert client.login("Host box", "ProxyJump gate", "Host gate", "Port 1", jump="none") == "hello"


def test_a_jump_host_is_verified_too(client):
    assert "not known" in client.refusal("Host gate", "HostKeyAlias stranger", jump="gate")
    client.know(f"{client.name} {client.host_key}", f"stranger {public(client.server.key)}")
    lax = ["Host gate", "HostKeyAlias stranger", "StrictHostKeyChecking no"]
    assert "has changed" in client.refusal(*lax, jump="gate")


def test_proxy_command(client, server):
    assert client.login(f"ProxyCommand ssh -F {server.config} -W %h:%p gate") == "hello"
    with pytest.raises(Unreachable, match="no-such-proxy"):
        client.login("ProxyCommand no-such-proxy %h", connect_timeout=1.5)


def test_a_port_that_is_not_ssh(client):
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def answer():
            with listener.accept()[0] as peer:
                listener.close()
                peer.sendall(b"HTTP/1.1 400 \x1b[2J Bad\r\n\r\n")

        threading.Thread(target=answer, daemon=True).start()
        with pytest.raises(Unreachable) as caught:
            client.login(port=listener.getsockname()[1])
    assert "\x1b" not in str(caught.value)


@pytest.mark.parametrize("kind", ["rsa", "ecdsa"])
def test_key_files(client, server, kind):
    key = keygen(client.dir / f"{kind}-100%", kind)
    client.identity = f'IdentityFile "{client.dir}/absent"'
    assert "login refused" in client.refusal(identity_file=str(key))
    server.authorize(key)
    assert client.login(identity_file=str(key)) == "hello"
    key.rename(client.dir / "box-key")
    assert client.login(client.identity, f'IdentityFile "{client.dir}/%n-key"') == "hello"
    assert "does not exist" in client.refusal(identity_file=str(key))


def test_a_key_with_a_passphrase_never_prompts_and_works_from_the_agent(client, server, agent, monkeypatch):
    key = keygen(client.dir / "locked", "rsa")
    server.authorize(key)
    path = agent(key)
    set_passphrase(key)
    os.remove(f"{key}.pub")
    client.identity = f'IdentityFile "{key}"'
    assert "ssh-a" in client.refusal()
    assert client.login(f"IdentityAgent {path}", "IdentitiesOnly yes") == "hello"
    client.identity = "IdentityFile none"
    monkeypatch.setenv("SSH_AUTH_SOCK", str(path))
    assert client.login("IdentityAgent SSH_AUTH_SOCK") == "hello"
    assert "login refused" in client.refusal("IdentityAgent SSH_AUTH_SOCK", "IdentitiesOnly yes")


def test_a_crowded_agent(client, server, agent):
    crowded = f"IdentityAgent {agent(*(keygen(client.dir / f'k{n}') for n in range(8)))}"
    assert "too many" in client.refusal(crowded).lower()
    assert client.login(crowded, identity_file=str(server.key)) == "hello"


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_user_certificates(client, server, authority, agent, kind):
    key = keygen(client.dir / "certified", kind)
    certify(authority, key, server.user)
    client.identity = f'IdentityFile "{key}"'
    assert client.login() == "hello"
    path = agent(key)
    os.rename(f"{key}-cert.pub", client.dir / "elsewhere")
    assert client.login(f'CertificateFile "{client.dir}/elsewhere"') == "hello"
    client.identity = "IdentityFile none"
    assert client.login(f"IdentityAgent {path}") == "hello"


@pytest.mark.parametrize("strictness", ["yes", "ask"])
def test_an_unknown_host_key_is_refused(client, strictness):
    client.know()
    assert "not known" in client.refusal(f"StrictHostKeyChecking {strictness}")
    assert client.known_hosts.read_text() == ""


@pytest.mark.parametrize("hashed", ["yes", "no"])
def test_accept_new_records_a_key_that_ssh_can_find(client, hashed):
    client.known_hosts.write_text("# no newline at the end")
    lines = [f"HashKnownHosts {hashed}", "HostKeyAlgorithms ssh-ed25519"]
    assert client.login("StrictHostKeyChecking accept-new", *lines) == "hello"
    found = subprocess.check_output(["ssh-keygen", "-F", client.name, "-f", client.known_hosts], text=True)
    assert client.host_key in found and ("|1|" in found) == (hashed == "yes")
    assert client.login("StrictHostKeyChecking yes") == "hello"


def test_recording_a_jump_host_spares_a_last_line_that_has_no_newline(client):
    last = f"{client.name} {client.host_key}"
    client.known_hosts.write_text(last)
    new = ["Host gate", "HostKeyAlias gate", "StrictHostKeyChecking accept-new"]
    assert client.login(*new, jump="gate") == "hello"
    assert client.known_hosts.read_text() == f"{last}\ngate {client.host_key}\n"


def test_a_key_that_others_can_read_is_named_with_its_cure(client, server):
    server.authorize(key := keygen(client.dir / "open"))
    key.chmod(0o644)
    client.identity = f'IdentityFile "{key}"'
    reason = client.refusal(jump="gate")
    assert str(key) in reason and "chmod 600" in reason


@pytest.mark.parametrize("strictness", ["yes", "accept-new", "no"])
def test_a_changed_host_key_is_always_refused(client, authority, strictness):
    client.know(f"{client.name} {public(authority)}")
    assert "has changed" in client.refusal(f"StrictHostKeyChecking {strictness}")


def test_the_known_kind_of_host_key_is_asked_for(client, server):
    for key in server.host_keys[1:]:
        client.know(f"{client.name} {public(key)}")
        assert client.login() == "hello"


def test_known_hosts_patterns(client, authority):
    clutter = ["damaged", "|1|x ssh-rsa !", f"@cert-authority *.example.org {public(authority)}"]
    for names in ("[127.0.0.?]:*", f"other,{client.name}", "127.0.0.1"):
        client.know(*clutter, f"{names} {client.host_key} a comment")
        assert client.login() == "hello"
    client.know(f"*,!{client.name},!127.0.0.1 {client.host_key}")
    assert "not known" in client.refusal()


def test_a_revoked_host_key_is_refused(client):
    client.know(f"{client.name} {client.host_key}", f"@revoked * {client.host_key}")
    assert "revoked" in client.refusal("StrictHostKeyChecking no")


def test_host_certificates(client, authority):
    client.know(f"@cert-authority * {public(authority)}")
    assert client.login() == "hello"
