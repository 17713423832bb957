"""What in a Dockerfile counts as a feature that some builder gets wrong."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.environments import contexts, dockerfiles
from orchestrator.inventory import Workload

seeded = settings(derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        ("RUN <<EOF\nmake\nEOF", ["heredoc"]),
        ("run python3 <<-'the end' >/out\n\tprint(1)\n\tthe end\n", ["heredoc"]),
        ("RUN true && \\\n  # why\n\n  cat << EOF\nx\nEOF", ["heredoc"]),
        ('COPY <<A <<"B" /to/\nRUN --mount=x\nA\nARG TARGETARCH\nB', ["heredoc"]),
        ("ONBUILD RUN <<EOF\nmake\nEOF", ["heredoc"]),
        ("RUN <<EOF\r\nmake\r\nEOF\r\n", ["heredoc"]),
        ("COPY --chown=1 \\\n --chmod=755 a /a", ["buildkit"]),
        ("RUN --mount=type=cache,target=/c make", ["buildkit"]),
        ("ADD --checksum=sha256:1 https://example.org/a /a", ["buildkit"]),
        ("ARG TARGETARCH", ["buildkit"]),
        ("FROM --platform=$BUILDPLATFORM base", ["buildkit"]),
        ("ADD https://example.org/a.git#v1 /a", ["git"]),
        ('VOLUME ["/data/"]\nRUN touch /data/a', ["volume"]),
        ("VOLUME /data\nRUN <<EOF\ntouch /data/a\nEOF", ["heredoc", "volume"]),
        ("VOLUME /data\nRUN touch /database /srv/data\nFROM base\nRUN touch /data/a", []),
        ("RUN echo $((1 << 4)) '<<EOF' && pip install --no-deps a\n# RUN --mount=x\n\n", []),
        ("COPY --from=first --chown=1 --link a /a\nHEALTHCHECK --interval=5s CMD true", []),
        ("ARG TARGETARCH=amd64\nADD https://example.org/a.github.tar /a\nRUN a \\", []),
        ("RUN grep -c a <<< make\nRUN apt-get install \\\nmake", []),
        ("RUN echo $((1 << 4 ))\nRUN sleep \\\n  4", []),
        ("RUN echo 'cat <<EOF >a' >b\nRUN echo >>b \\\nEOF", []),
        ('RUN ["sh", "-c", "cat <<EOF >a"]\nRUN echo \\\nEOF', []),
        ('RUN <<E"O"F\nmake\nEOF', ["heredoc"]),
        ("RUN echo \\\\\nADD --checksum=sha256:1 https://example.org/a /a", ["buildkit"]),
        ("FROM --platform=${TARGETPLATFORM:-linux/amd64} base", []),
        ("ARG TARGETARCH\nRUN get ${TARGETARCH:-$(dpkg --print-architecture)}", []),
        ("ARG TARGETARCH\nRUN get ${TARGETARCH:-amd64} $TARGETARCH", ["buildkit"]),
        ("ARG ARCH=${TARGETARCH}", ["buildkit"]),
        ("ARG TARGETARCH=amd64\nARG ARCH=$TARGETARCH", []),
        ("ARG TARGETARCH=amd64\nFROM base\nARG TARGETARCH", ["buildkit"]),
        ('ARG REPO="https://example.org/a.git"\nADD ${REPO}#v1 /a', ["git"]),
        ('ADD ["git@example.org:a/b.git","/a"]', ["git"]),
        ("ADD git@.service /etc/", []),
        ("VOLUME /data\nRUN touch /data-old /data.txt ./data", []),
        ("VOLUME /data\nWORKDIR /data/src\nRUN make", ["volume"]),
    ],
)
def test_features(text, kinds):
    assert [feature.kind for feature in dockerfiles.features(f"FROM base\n{text}")] == kinds


def test_directives_count_only_at_the_top():
    text = "# escape=`\n# syntax=docker/dockerfile:1\nFROM base\nCOPY `\n --chmod=755 a /a"
    (feature,) = dockerfiles.features(text)
    assert (feature.what, feature.frontend) == ("`COPY --chmod` in line 4 of the Dockerfile", True)
    assert not dockerfiles.features("FROM base\n# syntax=x\nCOPY --chmod=755 a /a")[0].frontend
    assert not dockerfiles.features("# by=me\n# syntax=x\nFROM base\nCOPY --chmod=755 a /a")[0].frontend


def test_a_platform_argument_with_a_default_for_all_stages_is_plain():
    assert not dockerfiles.features("ARG TARGETARCH=amd64\nFROM base:$TARGETARCH\nARG TARGETARCH\nRUN make")


# An instruction's name, its words, the lines of its heredocs, and the kind of feature that it is.
STEPS = [
    ("RUN", ["echo", "$((1", "<<", "4", "))", "$((1<<4))"], [], None),
    ("RUN", ["grep", "a", "<<<", "EOF", "<<<EOF"], [], None),
    ("RUN", ["echo", "'cat <<EOF >a'", '"it\'s \\" <<EOF "', "--mount=x"], [], None),
    ("RUN", ['["sh",', '"-c",', '"cat <<EOF >a"]'], [], None),
    ("RUN", ["echo", "EOF"], [], None),
    ("ENV", ["A=b", "B=<<EOF"], [], None),
    ("CMD", ["cat", "<<EOF"], [], None),
    ("COPY", ["--from=first", "--chown=1", "a", "/a"], [], None),
    ("RUN", ["<<EOF"], ["  EOF", "RUN --mount=x make \\", "EOF"], "heredoc"),
    ("RUN", ["cat", "3<<-'EOF'", ">a"], ["# a `", "", "\tEOF"], "heredoc"),
    ("COPY", ["<<A", '<<"B"', "/to/"], ["B", "A", "ARG TARGETARCH", "B"], "heredoc"),
    ("RUN", ["--mount=type=cache,target=/c", "make"], [], "buildkit"),
    ("COPY", ["--chown=1", "--chmod=755", '["a",', '"/a"]'], [], "buildkit"),
    ("ARG", ["A=1", "TARGETARCH"], [], "buildkit"),
    ("ADD", ["https://example.org/a.git#v1", "/a"], [], "git"),
]


@seeded
@given(st.lists(st.sampled_from(STEPS), max_size=6), st.randoms(use_true_random=True))
def test_features_and_their_lines_do_not_depend_on_the_layout(steps, random):
    escape = random.choice("\\`")
    text = random.choice(["", "\ufeff"]) + f"# Escape = {escape}\nFROM base\n"
    gaps = [" ", "\t", f" {escape}\n", f" {escape} \n  ", f" {escape}\n\n  # RUN <<EOF\n\t"]
    expected = {}
    for name, words, heredocs, kind in steps:
        text += random.choice(["", "  ", "\n", f"# RUN <<EOF {escape}\n"])
        expected.setdefault(kind, text.count("\n") + 1)
        text += random.choice(["", "onbuild "]) + random.choice([name, name.lower()])
        text += "\n".join(["".join(random.choice(gaps) + word for word in words), *heredocs, ""])
    expected.pop(None, None)
    found = dockerfiles.features(text.replace("\n", random.choice(["\n", "\r\n"])))
    assert [(one.kind, one.what.partition(" in line ")[2]) for one in found] == [
        (kind, f"{line} of the Dockerfile") for kind, line in expected.items()
    ]


@seeded
@given(st.lists(st.sampled_from([*"\n\r\t \\`\"'#<-$/={", "RUN ", "ONBUILD", "ARG ", "ADD ", "<<", "A"])))
def test_any_text_is_read(pieces):
    assert all("in line" in feature.what for feature in dockerfiles.features("".join(pieces)))


@pytest.mark.parametrize("piece", ["RUN a <<b\n", "VOLUME /{0}\nRUN a\n", '"https://', "<< ", "/a", "${{a"])
def test_a_huge_dockerfile_is_read(piece):
    """A reader that is not linear takes up to minutes over these."""
    text = "FROM base\nADD " + "".join(map(piece.format, range(20_000)))
    assert [feature.kind for feature in dockerfiles.features(f"{text}\nRUN --mount=x a")] == ["buildkit"]


def test_the_image_of_a_plain_dockerfile_keeps_its_name(tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM base\nRUN make\n")
    workload = Workload(name="work", command="true", folder=tmp_path, dockerfile="Dockerfile")
    assert (
        contexts.built_name(contexts.users_context(workload), "x86_64")
        == "localhost/orch:dockerfile-5c2c29a958ce"
    )
