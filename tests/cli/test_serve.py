"""The app's server, on a port of its own on the loopback address."""

import gzip
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from base64 import b64decode
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import clustersim
from clustersim.cli.serve.form import pasted_name
from clustersim.spec import limits
from tests.cli.serving import served

JSON = {"Content-Type": "application/json"}
TINY = {"workload": "llama3-8b", "batch.total": "8", "set": "model.layers=2"}
LONG = {"view": "search", "form": {"workload": "deepseek-v3"}}
ARGS = (
    "--num-layers 2 --hidden-size 256 --num-attention-heads 8 --seq-length 256 --micro-batch-size 1 "
    "--vocab-size 512"
)
SECRET = "s3cr3t"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Where the server is started, with files that would change an answer if they were read."""
    folder = tmp_path_factory.mktemp("home")
    (folder / "mine.yaml").write_text(f"base: llama3-8b\nwarnings: [{SECRET}]\n")
    (folder / "cluster.yaml").write_text(f"base: dgx-h100\nname: {SECRET}\n")
    (folder / "mine.sh").write_text("LAYERS=2\n")
    (folder / "lengths.csv").write_text("100\n200\n")
    (folder / "log.csv").write_text("at\n2h\n")
    (folder / "topology.conf").write_text("SwitchName=a Nodes=n[0-9]\n")
    return folder


@pytest.fixture(scope="module")
def server(home):
    with served(home) as (process, url):
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/", url)
        yield process, urlsplit(url)


@pytest.fixture
def send(server):
    connections = []

    def request(method, path, body=None, headers=None):
        connections.append(connection := HTTPConnection(server[1].netloc, timeout=100))
        connection.request(method, path, body, headers or {})
        return connection.getresponse()

    request.connections = connections
    yield request
    for each in connections:
        each.close()


@pytest.fixture
def ask(send):
    def last_event(view, form, **more):
        return json.loads(
            send("POST", "/answer", json.dumps({"view": view, "form": form, **more}), JSON).readlines()[-1]
        )

    return last_event


def test_the_page_loads_nothing_remote_and_runs_no_inline_script(send):
    response = send("GET", "/")
    page, policy = response.read().decode(), response.headers["Content-Security-Policy"]
    assert "default-src 'none'; script-src 'self';" in policy and "frame-ancestors 'none'" in policy
    names = set(re.findall(r'(?:src|href)="([^"]+)"', page)) - {"data:,"}
    assert len(names) == 4
    for name in names:
        assert (asset := send("GET", f"/{name}")).status == 200 and b"://" not in asset.read()


@pytest.mark.parametrize("path", ["/mine.yaml", "/../mine.yaml", "/parts.html", "/%2e%2e/render.py"])
def test_it_serves_no_other_file(send, path):
    assert send("GET", path).status == 404


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.example"},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
    ],
    ids=str,
)
def test_another_host_or_origin_is_refused(send, headers):
    assert send("GET", "/", headers=headers).status == 403
    assert send("POST", "/answer", json.dumps({"view": "run", "form": TINY}), JSON | headers).status == 403


def test_its_own_origin_is_answered_also_through_a_tunnel(send):
    assert (
        send("GET", "/", headers={"Host": "localhost:9000", "Origin": "http://localhost:9000"}).status == 200
    )


def test_a_request_that_is_too_large_or_no_form_is_refused(send):
    large = limits.REQUEST_BYTES + 1
    assert send("POST", "/answer", headers=JSON | {"Content-Length": str(large)}).status == 413
    assert send("POST", "/answer", iter([b" " * large]), JSON).status == 413  # in chunks, with no length
    assert send("POST", "/answer", "{}", {"Content-Type": "text/plain"}).status == 415
    for body in "{", "[]", '{"view": "run", "form": {"gpus": 8}}':
        assert send("POST", "/answer", body, JSON).status == 400


@pytest.mark.parametrize(
    ("view", "field", "value"),
    [
        ("run", "workload", "{}mine.yaml"),
        ("run", "topology", "{}cluster.yaml"),
        ("run", "text", "base: {}mine.yaml"),
        ("run", "text", "base: llama3-8b\ncluster:\n  topology: {}cluster.yaml"),
        ("run", "text", f"source {{}}mine.sh\npython pretrain_gpt.py {ARGS} --num-layers $LAYERS"),
        ("run", "set", "cluster.topology={}cluster.yaml"),
        ("run", "set", "batch.lengths={}lengths.csv"),
        ("run", "set", "topology.fabric.tree={}topology.conf"),
        ("campaign", "set", "campaign.failures.replay={}log.csv"),
        ("compare", "vary", "batch.lengths={}lengths.csv"),
    ],
)
@pytest.mark.parametrize("way", ["", "{}/", "../../../../../../../..{}/"])
def test_no_path_in_a_request_is_read(ask, home, view, field, value, way):
    form = {"workload": "pasted" if field == "text" else "llama3-8b", "days": "1", "gpus": "8"}
    event = ask(view, form | {field: value.format(way.format(home))})
    assert event["error"]["field"] == field and SECRET not in json.dumps(event)


def test_no_text_becomes_an_option(ask, home):
    event = ask("run", TINY | {"jitter": f"0.1 --plot={home}/out.png", "set": f"--trace={home}/out.json"})
    assert "error" in event and not list(home.glob("out*"))


def test_a_script_that_sets_up_its_machine_is_read_without_that(ask):
    event = ask(
        "run", {"workload": "pasted", "gpus": "1", "text": f"source ~/.bashrc\npython pretrain_gpt.py {ARGS}"}
    )
    assert event["answer"]["command"] == "clustersim run job.sh --gpus 1"


def test_pasted_text_stays_text(ask):
    answer = ask("run", TINY | {"workload": "pasted", "text": "base: llama3-8b\nname: <img src=x>"})["answer"]
    assert all(
        "&lt;img src=x&gt;" in answer[part] and "<img src=x" not in answer[part] for part in ("page", "card")
    )


@pytest.mark.parametrize(
    ("view", "changes", "field"),
    [
        ("run", {"parallel.tensor": "3"}, "parallel.tensor"),
        ("run", {"gpus": "many"}, "gpus"),
        ("run", {"gpus": "7"}, "gpus"),
        ("run", {"slow-gpu": "99=0.5"}, "slow-gpu"),
        ("run", {"expert-imbalance": "1.5"}, "expert-imbalance"),
        ("run", {"fail": "1=99s"}, "fail"),
        ("run", {"set": "parallel.tensor=3"}, "set"),
        ("run", {"set": "topology.node.nicks=3"}, "set"),
        ("run", {"workload": "pasted", "text": "{"}, "text"),
        ("search", {"parallel.pipeline": "x"}, "parallel.pipeline"),
        ("search", {"parallel.tensor": "3"}, "parallel.tensor"),
        ("compare", {"vary": "gpus=7,9"}, "vary"),
        ("search", {"time-limit": "soon"}, "time-limit"),
        ("campaign", {"days": "1", "gpu-mtbf": "often"}, "gpu-mtbf"),
        ("budget", {}, "tokens"),
        ("budget", {"tokens": "1B", "sizes": "1,024"}, "sizes"),
    ],
)
def test_an_error_names_its_field(ask, view, changes, field):
    assert ask(view, TINY | changes)["error"]["field"] == field


def test_the_command_and_the_workload_file_give_the_answer_that_is_shown(ask, tmp_path):
    form = {"workload": "pasted", "text": ARGS, "gpus": "4", "topology": "dgx-b200", "parallel.tensor": "2"}
    answer = ask("run", form)["answer"]
    step_s = json.loads(answer["json"])["step_time_s"]
    for name, text in (answer["files"] | {"workload.yaml": answer["workload"]}).items():
        (tmp_path / name).write_text(text)
    command = [sys.executable, "-m", *shlex.split(answer["command"]), "--json"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert json.loads(printed)["step_time_s"] == pytest.approx(step_s)
    assert clustersim.simulate(
        clustersim.load_workload(tmp_path / "workload.yaml")
    ).step_time_s == pytest.approx(step_s)


def test_advice_is_added_to_the_same_step(ask):
    plain, advised = (
        ask("run", TINY | {"recompute.mode": "full", "advice": choice})["answer"]
        for choice in ("", "try changes")
    )
    assert " --advice " in advised["command"] and json.loads(advised["json"])["advice"]
    assert all(advised[key] == plain[key] for key in ("values", "workload", "run"))


def test_a_workload_file_gives_the_options_that_it_cannot_hold(ask, cli, tmp_path, monkeypatch):
    settings = "model.layers=2\ntopology.node.gpus=4\ntopology.node.nics=1\ncampaign.restart.detection=5s"
    answer = ask("run", TINY | {"set": settings, "slow-gpu": "1=0.5", "fail": "2=0.01s"})["answer"]
    monkeypatch.chdir(tmp_path)
    Path("workload.yaml").write_text(answer["workload"])
    command = answer["workload"].splitlines()[1].removeprefix("# clustersim ")
    again, shown = json.loads(cli(f"{command} --json").stdout), json.loads(answer["json"])
    assert again["step_time_s"] == pytest.approx(shown["step_time_s"])
    assert again["failure"]["detected_s"] == pytest.approx(shown["failure"]["detected_s"])


ONE_LAYOUT = {"parallel.pipeline": "1", "parallel.context": "1", "batch.micro": "1", "recompute.mode": "none"}


@pytest.mark.parametrize(
    ("view", "form", "step_of"),
    [
        ("search", ONE_LAYOUT, lambda found: found["layouts"][0]),
        (
            "budget",
            ONE_LAYOUT | {"tokens": "1B", "set": "model.layers=2\ncampaign.runs=2"},
            lambda found: found["chosen"],
        ),
        (
            "compare",
            {"topology": "dgx-h100", "others": "dgx-b200", "vary": "gpus=4,8"},
            lambda found: found["rows"][-1],
        ),
    ],
    ids=["search", "budget", "compare"],
)
def test_a_studys_trace_is_of_the_step_that_it_chose(ask, view, form, step_of):
    answer = ask(view, TINY | form)["answer"]
    trace = json.loads(gzip.decompress(b64decode(ask("run", answer["run"], trace=True)["trace"])))
    assert trace["otherData"]["step_time_s"] == pytest.approx(
        step_of(json.loads(answer["json"]))["step_time_s"]
    )


def descendants(pid):
    children = [
        int(each)
        for file in Path(f"/proc/{pid}/task").glob("*/children")
        for each in file.read_text().split()
    ]
    return {*children, *(each for child in children for each in descendants(child))}


on_linux = pytest.mark.skipif(
    not Path("/proc/thread-self/children").exists(), reason="it lists processes as Linux does"
)


def outliving(pids):
    for _ in range(200):
        if not (left := [pid for pid in pids if Path(f"/proc/{pid}/cwd").exists()]):
            break
        time.sleep(0.05)
    return left


@on_linux
def test_a_long_job_holds_nothing_up_and_ends_with_its_connection(server, send, ask):
    ask("run", TINY)
    idle, response = descendants(server[0].pid), send("POST", "/answer", json.dumps(LONG), JSON)
    while "progress" not in json.loads(response.readline()):
        pass
    working = descendants(server[0].pid) - idle
    assert working and "answer" in ask("run", TINY)
    response.close()
    send.connections[1].close()
    assert outliving(working) == []


@on_linux
@pytest.mark.parametrize(
    ("is_first_start", "stop"),
    [(True, signal.SIGINT), (True, signal.SIGTERM), (False, signal.SIGINT)],
    ids=["Ctrl-C while compiling", "SIGTERM while compiling", "Ctrl-C while searching"],
)
def test_it_says_what_it_waits_for_and_stops_without_a_trace(
    tmp_path, tmp_path_factory, is_first_start, stop
):
    # One folder is too long a place for a socket, as a scheduler's TMPDIR can be.
    scratch = tmp_path_factory.mktemp("s" if is_first_start else "s" * 110)
    cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")} if is_first_start else {}
    environment = os.environ | cache | {"TMPDIR": str(scratch)}
    with served(tmp_path, subprocess.PIPE, env=environment, start_new_session=True) as (process, url):
        with closing(HTTPConnection(urlsplit(url).netloc, timeout=100)) as connection:
            connection.request("POST", "/answer", json.dumps(LONG), JSON)
            awaited = b"compiles the event loop" if is_first_start else b"Searching"
            assert any(awaited in line for line in connection.getresponse())
            assert not is_first_start or any("compiling" in line for line in process.stderr)
            started = descendants(process.pid)
            # A terminal signals the whole group, and `kill` one process.
            (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
            process.wait()
        assert outliving(started) == [] and "Traceback" not in process.stderr.read()
    assert not list(scratch.iterdir()) and not list(tmp_path.glob("cache/*/*.nbc"))


def test_a_port_in_use_is_bad_input(server, cli):
    outcome = cli(f"serve --port {server[1].port}")
    assert outcome.exit_code == 2 and "--port: cannot listen" in outcome.stderr


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ('\ufeff {"hidden_size": 8}', "config.json"),
        ("# mine\n\n--num-layers 2", "job.args"),
        ("```yaml\nbase: llama3-8b\n```", "job.yaml"),
        ("#!/bin/bash\nGPUS=8", "job.sh"),
        ("torchrun --nnodes 2 pretrain_gpt.py", "job.sh"),
        ("[model]\nname = 'llama3'", "job.toml"),
        ("0: ------ arguments ------", "job.log"),
    ],
)
def test_pasted_text_is_named_for_what_it_is(text, name):
    assert pasted_name(text) == name
