"""A real SLURM of one node, which the tests start on loopback and stop again."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import polars as pl
import pytest

from missdet.bench.adapt.request import AdaptRequest
from missdet.bench.adapt.running import adapt
from missdet.bench.engines.cluster import Cluster, load_cluster
from missdet.splits import InputError

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={folder}/munge,cred_expire=5
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=ALL Default=YES
"""


def said(*words):
    return subprocess.run(words, capture_output=True, text=True).stdout.split()


def until(condition, folder):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, (folder / "log").read_text()[-3000:]
        time.sleep(0.2)


@pytest.fixture(scope="module")
def slurm():
    path = f"{os.environ['PATH']}:/usr/sbin"
    tools = {name: shutil.which(name, path=path) for name in ("munged", "slurmctld", "slurmd")}
    if not all(tools.values()) or not shutil.which("sbatch"):
        pytest.skip("needs the packages slurmctld, slurmd, slurm-client and munge")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # sockets need it short
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            ports = [each.getsockname()[1] for each in (a, b)]
        host, user = socket.gethostname().partition(".")[0], getpass.getuser()
        config = CONFIG.format(host=host, ports=ports, user=user, folder=folder)
        (folder / "slurm.conf").write_text(config)
        (folder / "key").write_bytes(os.urandom(128))
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        patch.setenv("OMP_NUM_THREADS", "1")
        log = stack.enter_context((folder / "log").open("w"))

        def daemon(name, *words):
            process = subprocess.Popen([tools[name], *words], stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.terminate)

        files = {"socket": "munge", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        daemon("munged", "-F", "--force", *(f"--{k}={folder / name}" for k, name in files.items()))
        until((folder / "munge").exists, folder)
        daemon("slurmctld", "-D")
        daemon("slurmd", "-D", "-N", host)
        until(lambda: said("sinfo", "-h", "-o", "%t") == ["idle"], folder)
        yield
        said("scancel", "--partition=main")
        until(lambda: not said("squeue", "-h"), folder)


ROWS, LONGER = "own.py:gated,own.py:gated+dcip", ["gated.schedule.steps=6"]
SMALL = Cluster(gpus=0, cpus=1, partition="main", time=30)


def test_a_requeued_matrix_gets_the_local_engines_scores(
    slurm, tiny, commands, own, one_thread, capsys
):
    Path("gate").touch()
    Path("cluster.toml").write_text("cpus = 1\ngpus = 1\ntime = 00:30:00")
    words = ["--engine", "slurm", "--slurm", "cluster.toml", "--gpus", "0"]
    table, _ = commands.run(ROWS, *words, changes=LONGER, out="my runs")
    assert "pending" in table
    commands.until(Path("waiting").exists)

    out = tiny.root / "my runs"
    tiny.run(ROWS, LONGER, cluster=SMALL, out=out)
    assert "0 done, 0 failed, 1 running, 1 queued." in capsys.readouterr().err
    assert len(said("squeue", "-h", "-o", "%i")) == 2

    [running] = said("squeue", "-h", "-o", "%i", "-t", "R")
    said("scancel", "--signal=USR2", running)  # as SLURM does before the time limit
    time.sleep(1)
    Path("gate").unlink()
    commands.until(lambda: not said("squeue", "-h"))
    assert "Restarts=1" in said("scontrol", "show", "job", running)
    assert Path("steps").read_text() == "0 1 2 3 4 5 "

    tiny.run(ROWS, LONGER)  # the jobs have scored their cells with no command running
    assert pl.read_csv(out / "results.csv")["status"].to_list() == ["ok", "ok"]
    assert (out / "results.csv").read_text() == (tiny.out / "results.csv").read_text()
    assert commands.files("*.parquet", "my runs") == commands.files("*.parquet")


def test_a_killed_job_is_marked_and_only_what_is_missing_is_submitted(slurm, tiny, own, capsys):
    tiny.run("source-only")
    rows = "source-only,own.py:dies,own.py:dies+joint"
    results = tiny.run(rows, cluster=SMALL, wait=True)
    assert results["status"].to_list() == ["ok", "failed", "failed"]
    assert "was killed" in results["cause"][2]
    assert not list(tiny.out.glob("stages/joint-*/log.txt"))
    capsys.readouterr()
    assert tiny.run(rows, cluster=SMALL)["status"].to_list() == ["ok", "failed", "failed"]
    assert "1 done, 1 failed, 2 submitted." in capsys.readouterr().err


def test_a_refused_job_gets_slurms_reason(slurm, tiny):
    with pytest.raises(InputError, match=r"(?i)invalid partition"):
        tiny.run(cluster=Cluster(partition="absent", gpus=0, cpus=1))


def test_options_win_over_the_file(tmp_path):
    file = tmp_path / "cluster.toml"
    file.write_text('account = "lab"\npartition = "a"\ntime = 08:00:00\n[sbatch]\nqos = "low"')
    expected = Cluster(account="lab", partition="b", time="08:00:00", sbatch={"qos": "low"})
    assert load_cluster(file, partition="b", account=None) == expected


def test_adapt_ends_once_its_jobs_have(slurm, tiny, commands):
    sets = {name: [str(tiny.root / name)] for name in ("source", "target", "test")}
    short = {"detector": "plain", "changes": ["schedule.steps=2"], "missing": ["3"]}
    request = AdaptRequest(**sets, **short, out=tiny.root / "model", cluster=SMALL)
    assert adapt(request).status == "pending"
    assert not (tiny.root / "model/weights.safetensors").exists()
    commands.until(lambda: not said("squeue", "-h"))
    assert adapt(request).test.after["missing"]
    assert (tiny.root / "model/weights.safetensors").exists()
