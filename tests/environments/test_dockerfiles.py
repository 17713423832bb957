"""What in a Dockerfile counts as a feature that some builder gets wrong."""

import pytest

from orchestrator.environments import contexts, dockerfiles
from orchestrator.inventory import Workload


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
    ],
)
def test_features(text, kinds):
    assert [feature.kind for feature in dockerfiles.features(f"FROM base\n{text}")] == kinds


def test_directives_count_only_at_the_top():
    text = "# escape=`\n# syntax=docker/dockerfile:1\nFROM base\nCOPY `\n --chmod=755 a /a"
    (feature,) = dockerfiles.features(text)
    assert (feature.what, feature.frontend) == ("`COPY --chmod` in line 4 of the Dockerfile", True)
    assert not dockerfiles.features("FROM base\n# syntax=x\nCOPY --chmod=755 a /a")[0].frontend


def test_the_image_of_a_plain_dockerfile_keeps_its_name(tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM base\nRUN make\n")
    workload = Workload(name="work", command="true", folder=tmp_path, dockerfile="Dockerfile")
    assert (
        contexts.built_name(contexts.users_context(workload), "x86_64")
        == "localhost/orch:dockerfile-5c2c29a958ce"
    )
