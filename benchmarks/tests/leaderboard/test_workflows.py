"""The workflows' own shell steps, run here against a local server."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from missdet.bench.data.annotations import absent_path

WORKFLOWS = Path(__file__).parents[3] / ".github/workflows"
# The first major version of each that runs on Node.js 24. GitHub has retired Node.js 20.
OLDEST = {
    "checkout": 5,
    "setup-python": 6,
    "upload-artifact": 6,
    "upload-pages-artifact": 5,
    "deploy-pages": 5,
}
needs_linux = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("curl"), reason="needs Linux with curl"
)


def steps(name):
    jobs = yaml.safe_load((WORKFLOWS / name).read_text())["jobs"]
    return [step for job in jobs.values() for step in job["steps"]]


def run_step(workflow, words, folder, **variables):
    """As for a pull request from a fork, where each of the repository's variables is empty."""
    [step] = [step for step in steps(workflow) if words in step.get("run", "")]
    own = {
        name: re.sub(r"\$\{\{ vars\.\w+ }}", "", text) for name, text in step.get("env", {}).items()
    }
    path = os.pathsep.join(
        [str(folder / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
    )
    environment = os.environ | own | {"PATH": path, "no_proxy": "127.0.0.1"} | variables
    command = ["bash", "-e", "-c", step["run"]]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.fixture
def ground_truth(tmp_path):
    """Runs entries.yml up to its download, for a new entry on a track. `missdet` only echoes."""
    for file in "bin/missdet", "base/benchmarks/src/missdet/bench/tracks/plates.toml":
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).write_text('#!/bin/sh\necho "missdet $*"\n')
        (tmp_path / file).chmod(0o755)
    with zipfile.ZipFile(archive := tmp_path / "UC3M-LP.zip", "w") as written:
        for name in "test.txt", "test/00001.json":
            written.writestr(f"UC3M-LP/{name}", "")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def run(track, md5=None):
            (tmp_path / f"proposed/leaderboard/entries/{track}/mine").mkdir(parents=True)
            assert run_step("entries.yml", "diff -rq", tmp_path).returncode == 0
            variables = {
                "MISSDET_DATA": str(tmp_path / "data"),
                "PLATES": f"http://127.0.0.1:{server.server_port}/{archive.name}",
                "PLATES_MD5": md5 or hashlib.md5(archive.read_bytes()).hexdigest(),
            }
            return run_step("entries.yml", "missdet data fetch", tmp_path, **variables)

        yield run
        server.shutdown()


@needs_linux
def test_a_fork_gets_the_data_of_plates_without_any_variable(ground_truth, tmp_path):
    assert ground_truth("voc-toon").returncode == 0
    assert absent_path(tmp_path / "data", "UC3M-LP@test")
    done = ground_truth("plates")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "missdet data fetch plates")
    assert absent_path(tmp_path / "data", "UC3M-LP@test") is None


@needs_linux
def test_a_download_with_another_checksum_is_not_unpacked(ground_truth, tmp_path):
    assert ground_truth("plates", md5="0" * 32).returncode != 0
    assert list((tmp_path / "data").iterdir()) == []


@needs_linux
def test_the_published_page_links_to_the_repository_that_builds_it(made_up, tmp_path):
    made_up.write(made_up.entry("a", made_up.runs([50])))
    github = {"GITHUB_SERVER_URL": "https://example.org", "GITHUB_REPOSITORY": "lab/missdet"}
    assert run_step("pages.yml", "leaderboard build", tmp_path, **github).returncode == 0
    page = (made_up.root / "site/index.html").read_text("utf-8")
    assert '<a href="https://example.org/lab/missdet">Code</a>' in page


@pytest.mark.parametrize("workflow", sorted(file.name for file in WORKFLOWS.iterdir()))
def test_no_action_needs_a_retired_runtime(workflow):
    for step in (step for step in steps(workflow) if "uses" in step):
        name, version = re.fullmatch(r"actions/(.+)@v(\d+)", step["uses"]).groups()
        assert int(version) >= OLDEST[name]
