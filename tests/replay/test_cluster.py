"""Replay from a real S3-compatible server, and on a real Dask cluster. Both listen on loopback only."""

import gzip
import json
import os
import socket
import subprocess
import sys
import time
import zipfile
from contextlib import ExitStack

import pytest

from gatekeeper import Gate
from gatekeeper.replay.cluster_settings import ClusterSettings
from gatekeeper.replay.settings import Settings
from gatekeeper.replay.stream import replay
from tests.support.cli import run_cli
from tests.support.requirements import require_module
from tests.support.transcripts import (
    GEMINI_HEADER,
    INSPECT_SAMPLE,
    SAMPLES,
    build_gemini_reply,
    write_event_files,
    write_transcript,
)

distributed, s3fs = require_module("distributed"), require_module("s3fs")
moto_server = require_module("moto.server")
require_module("upath")

POLICY = "include: [tools.yaml]\nrules: {small: {tools: pay, require: args.amount < 5}}"
NOW = "--now=2027-01-01T00:00:00Z"
LOGS = "s3://audit/logs"


def build_transcript(name, run_count):
    calls = [{"name": "pay", "arguments": {"amount": amount, "to": name}} for amount in range(8)]
    return (json.dumps([{"role": "assistant", "tool_calls": calls}]) + "\n").encode() * run_count


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Policies, and logs of each kind. Workers run in another directory, so they cannot open the policies."""
    directory = tmp_path_factory.mktemp("audit")
    (directory / "tools.yaml").write_text("tools: {pay: }")
    (directory / "old.yaml").write_text(POLICY)
    (directory / "new.yaml").write_text(POLICY.replace("5", "3"))
    (logs := directory / "logs" / "day 1").mkdir(parents=True)
    for index in range(12):
        (logs / f"run-{index}.jsonl.gz").write_bytes(gzip.compress(build_transcript(str(index), 5)))
    (logs.parent / "damaged.jsonl").write_bytes(build_transcript("x", 2) + b"{\n")
    (logs.parent / "scenario.yaml").write_text("steps: [{call: pay, args: {amount: 9}}]")
    with Gate(directory / "old.yaml", trace=logs.parent / "trace.jsonl") as gate:
        session = gate.session("s")
        session.record(session.check("pay", {"amount": 1}))
        session.check("pay", {"amount": 7})
    lines = (logs.parent / "trace.jsonl").read_bytes().splitlines(keepends=True)
    (logs.parent / "trace.jsonl.1").write_bytes(b"".join(lines[:2]))
    (logs.parent / "trace.jsonl").write_bytes(b"".join(lines[2:]))
    return directory


@pytest.fixture(scope="module")
def bucket(directory):
    server = moto_server.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "testing")
        files = s3fs.S3FileSystem(skip_instance_cache=True)
        files.mkdir("audit")
        files.put(str(directory / "logs"), "audit/logs", recursive=True)
        yield files
    server.stop()


@pytest.fixture(scope="module")
def cluster(bucket, tmp_path_factory):
    """The scheduler's address and the processes of its two workers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    address, working_directory = f"tcp://127.0.0.1:{port}", tmp_path_factory.mktemp("cluster")
    loopback = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    with ExitStack() as stack:

        def start_process(module, *arguments):
            command = [sys.executable, "-m", f"distributed.cli.{module}", *loopback, *arguments]
            process = stack.enter_context(subprocess.Popen(command, cwd=working_directory, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        start_process("dask_scheduler", f"--port={port}")
        workers = [start_process("dask_worker", address, "--nthreads=1", "--no-nanny") for _ in range(2)]
        with distributed.Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, workers


@pytest.fixture(autouse=True)
def in_directory(directory, monkeypatch):
    monkeypatch.chdir(directory)
    monkeypatch.setattr("gatekeeper.replay.cluster.TASK_BYTES", 1)


def test_bucket_gives_output_of_local_directory(bucket):
    local, remote = (run_cli("replay", path, "--policy=old.yaml", "--format=jsonl", NOW) for path in ("logs", LOGS))
    assert local.out.count("\n") == 12 * 5 * 8 + 2 * 8 + 1 + 2
    assert [str(part).replace(LOGS, "logs") for part in remote] == list(map(str, local))


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("s3://audit/absent.json", "No such file"),
        ("s3://audit/absent.yaml", "No such file"),
        ("s3://kim:hunter2@audit/logs", "cannot hold a password"),
        ("nonesuch://audit/logs", "nonesuch"),
    ],
)
def test_unusable_url_is_reported(bucket, url, expected):
    completed = run_cli("replay", url, "--policy=old.yaml")
    assert (completed.status, expected in completed.err, "hunter2" in completed.err) == (2, True, False)


@pytest.mark.parametrize("path", [LOGS, "logs"])
@pytest.mark.parametrize(
    "command", ["replay --policy=old.yaml", "diff old.yaml new.yaml", "export --policy=old.yaml --csv=- --content"]
)
def test_cluster_gives_output_of_local_run(cluster, command, path):
    arguments = [*command.split(), path, NOW]
    assert run_cli(*arguments, f"--scheduler={cluster[0]}") == run_cli(*arguments)


def test_every_format_in_bucket_gives_decisions_of_local_directory(bucket, cluster, tmp_path):
    for name, sample in SAMPLES.items():
        write_transcript(tmp_path / f"{name}.json", sample)
    write_event_files(tmp_path / "conversation", "{}.json")
    reply = build_gemini_reply("write_file", {"file_path": "/project/a.py", "content": ""})
    write_transcript(tmp_path / "project/chats/session.jsonl", (GEMINI_HEADER, reply))
    (tmp_path / "project/.project_root").write_text("/project")
    with zipfile.ZipFile(tmp_path / "log.eval", "w") as archive:
        archive.writestr("samples/7_epoch_1.json", json.dumps(INSPECT_SAMPLE))
    bucket.put(str(tmp_path), "audit/formats", recursive=True)
    options = ["--policy=coding", "--format=jsonl", NOW]
    local = run_cli("replay", tmp_path, *options)
    assert (local.status, len(local.rows)) == (0, len(SAMPLES) + 5)
    remote = run_cli("replay", "s3://audit/formats", *options, f"--scheduler={cluster[0]}")
    assert (remote.err, remote.out.replace("s3://audit/formats", str(tmp_path))) == ("", local.out)


def test_cluster_gives_report_of_local_run(cluster, tmp_path):
    for name, options in (("local.html", []), ("cluster.html", [f"--scheduler={cluster[0]}"])):
        run_cli("report", LOGS, "--policy=old.yaml", NOW, "-o", tmp_path / name, *options)
    assert (tmp_path / "cluster.html").read_bytes() == (tmp_path / "local.html").read_bytes()


def test_unreachable_scheduler_is_reported(monkeypatch):
    monkeypatch.setattr("gatekeeper.replay.cluster.CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        completed = run_cli("replay", "logs", "--policy=old.yaml", f"--scheduler={address}")
    assert (completed.status, "cannot connect to the Dask scheduler" in completed.err) == (2, True)


def test_killed_worker_loses_no_run_and_cluster_without_workers_is_reported(cluster, bucket, monkeypatch):
    address, workers = cluster
    bucket.pipe({f"audit/large/{index:02}.jsonl": build_transcript(str(index), 25) for index in range(24)})
    options = {"policy": "old.yaml", "start_time": time.time()}
    results = replay(["s3://audit/large"], ClusterSettings(**options, scheduler=address))
    first = next(results)
    workers[0].kill()
    assert [first, *results] == list(replay(["s3://audit/large"], Settings(**options)))
    workers[1].kill()
    monkeypatch.setattr("gatekeeper.replay.cluster.NO_WORKER_TIMEOUT_SECONDS", 0)
    assert "has had no worker" in run_cli("replay", LOGS, "--policy=old.yaml", f"--scheduler={address}").err
