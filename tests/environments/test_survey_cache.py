"""The survey of runtimes is kept between probes, until something that it depends on changes."""


def test_a_runtime_is_asked_again_only_after_a_change(orch, tmp_path):
    programs, asked = tmp_path / "bin", tmp_path / "asked"
    programs.mkdir()

    def probe(**env):
        orch.inventory(f"hosts: {{box: {{local: true, {orch.host_keys('box', PATH=str(programs), **env)}}}}}")
        return orch.json("probe", "--json")["hosts"][0]["runtimes"]

    assert probe() == ["native"]
    (programs / "podman").write_text(f"#!/bin/sh\necho >>{asked}\necho ${{CONTAINER_HOST:+true}}\n")
    (programs / "podman").chmod(0o755)
    assert probe() == probe() == ["podman", "native"]
    assert asked.read_text() == "\n"
    assert probe(CONTAINER_HOST="elsewhere") == ["native"]
