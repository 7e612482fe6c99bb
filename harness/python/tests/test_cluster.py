"""`--cluster` against a real scheduler and real workers, all on loopback.

Each worker has a host name of its own and cannot see the project, so it stands for another machine.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from stressrun import find_binary
from stressrun._cluster import payload

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
APART = 'hostname "$0" && mount -t tmpfs none "$1" && shift && exec "$@"'
# The interpreter of the tests is the one that has Dask.
ENVIRONMENT = {**os.environ, "VIRTUAL_ENV": sys.prefix, "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False"}


def wait_until(is_done):
    for _ in range(3600):
        if is_done():
            return
        time.sleep(0.05)
    pytest.fail("nothing happened for three minutes")


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        self.file, self.projects = folder / "scheduler.json", folder / "projects"
        self.projects.mkdir()

    def start(self, *command):
        with open(self.folder / f"{len(self.processes)}.log", "w") as log:
            process = subprocess.Popen(
                command, cwd=self.folder, env=ENVIRONMENT, stdout=log, stderr=log, start_new_session=True
            )
        self.processes.append(process)
        return process

    def start_scheduler(self):
        self.start(
            sys.executable, "-m", "dask", "scheduler", *LOOPBACK, "--port=0", "--scheduler-file", self.file
        )
        wait_until(lambda: self.file.exists() and self.file.read_text().rstrip().endswith("}"))
        self.address = json.loads(self.file.read_text())["address"]

    def start_worker(self, host, *flags):
        log = self.folder / f"{len(self.processes)}.log"
        worker = [sys.executable, "-m", "dask", "worker", self.address, *LOOPBACK, "--nthreads=1", *flags]
        apart = ["unshare", "--map-root-user", "--uts", "--mount", "sh", "-c", APART, host, self.projects]
        process = self.start(*apart, *worker, "--local-directory", self.folder)
        wait_until(lambda: "Registered to" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return process

    def stop(self):
        for process in reversed(self.processes):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start_scheduler()
        cluster.start_worker("alpha", "--no-nanny")
        cluster.start_worker("beta", "--nanny")
        yield cluster
    finally:
        cluster.stop()


class Project:
    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.processes = cluster, folder, []

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def start(self, flags, *target, address=None):
        command = [find_binary(), "--cluster", address or self.cluster.address, "--json", "--out", "run"]
        process = subprocess.Popen(
            [*command, "--jobs", "1", *flags.split(), *target],
            cwd=self.folder,
            env=ENVIRONMENT,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.processes.append(process)
        return process

    def hunt_log(self):
        lines = map(json.loads, (self.folder / "run/trials.jsonl").read_text().splitlines())
        return [line for line in lines if line["purpose"] == "as_written"]


@pytest.fixture
def project(cluster, tmp_path):
    project = Project(cluster, cluster.projects / tmp_path.name)
    project.folder.mkdir()
    yield project
    for process in project.processes:
        process.kill()
        process.communicate()


def finish(process, code):
    stdout, stderr = process.communicate(timeout=300)
    assert process.returncode == code, stderr
    return json.loads(stdout) if stdout else None, stderr


def lines_in(path):
    return len(path.read_text().splitlines()) if path.exists() else 0


def test_a_lost_worker_costs_no_trial_and_doubles_none(cluster, project, tmp_path):
    # The doomed host finishes one shard of 50, and sticks halfway through its second. Only then do the others go.
    script = f"""cd {tmp_path}; host=$(uname -n); echo $$ >> $host
        if [ $host = doomed ]; then [ $(wc -l < doomed) -lt 75 ] || {{ touch halfway; exec sleep 200; }}
        else until [ -e halfway ]; do sleep 0.1; done; fi"""
    doomed = cluster.start_worker("doomed", "--no-nanny")
    run = project.start("--iters 400 --vary none --timeout 4m", "--", "sh", "-c", script)
    wait_until(lambda: (tmp_path / "halfway").exists() or run.poll() is not None)
    doomed.kill()
    summary, stderr = finish(run, 0)

    assert summary["trials"] == summary["as_written"]["trials"] == len(project.hunt_log()) == 400
    assert [(one["shard"]["index"], one["trials"]) for one in summary["merged"]["runs"]] == [
        (index, 50) for index in range(1, 9)
    ]
    ran = {host: lines_in(tmp_path / host) for host in ("alpha", "beta", "doomed")}
    assert (ran["doomed"], ran["alpha"] + ran["beta"]) == (75, 350)
    assert "lost the worker" in stderr
    stuck = Path("/proc", (tmp_path / "doomed").read_text().split()[-1])
    wait_until(lambda: not stuck.exists())


def test_the_script_is_sent_and_its_case_comes_back(project):
    project.write(
        "helper.py", "import os\nfrom tools import size\ndef run():\n    if size.get(): os.abort()\n"
    )
    project.write("tools/__init__.py", "")
    project.write("tools/size.py", "def get():\n    return int(open('data/size').read())\n")
    project.write("data/size", "1")
    script = project.write("app.py", "import helper\nprint('harmless')\nhelper.run()\n")
    flags = "--iters 6 --vary none --shrink-time 20s --send data"
    summary, _ = finish(project.start(flags, script, address=str(project.cluster.file)), 1)

    (finding,) = summary["findings"]
    assert (summary["trials"], finding["count"], finding["signal"]) == (6, 6, "SIGABRT")
    assert (
        finding["minimal"]["repro"] == "import os\nfrom tools import size\nif size.get():\n    os.abort()\n"
    )
    assert finding["python"][0]["file"] == str(project.folder / "helper.py")
    assert sorted(host for one in summary["merged"]["machines"] for host in one["hosts"]) == ["alpha", "beta"]
    assert not (project.folder / "run/shards").exists()
    replay = [find_binary(), "replay", finding["minimal"]["case"], "--iters", "2", "--json"]
    replayed = subprocess.run(replay, cwd=project.folder, capture_output=True, text=True, check=False)
    assert json.loads(replayed.stdout)["matching"] == 2, replayed.stderr


def test_a_failure_limit_on_one_host_stops_the_other(project, tmp_path):
    script = f"""cd {tmp_path}; if [ $(uname -n) = alpha ]; then echo >> alpha; sleep 0.05
        else until [ -e alpha ]; do sleep 0.1; done; kill -SEGV $$; fi"""
    flags = "--iters 1M --vary none --max-failures 5 --no-shrink --timeout 4m"
    summary, _ = finish(project.start(flags, "--", "sh", "-c", script), 1)
    assert summary["findings"][0]["count"] >= 5
    assert not summary["interrupted"]
    assert summary["as_written"]["method"] != "Clopper-Pearson"
    # Left alone, alpha would have run 62,500.
    assert 0 < summary["trials"] == len(project.hunt_log()) < 10_000
    ran = lines_in(tmp_path / "alpha")
    time.sleep(0.5)
    assert lines_in(tmp_path / "alpha") == ran


def test_ctrl_c_keeps_what_has_run(project, tmp_path):
    run = project.start("--iters 1M --vary none", "--", "sh", "-c", f"echo >> {tmp_path}/ran; sleep 0.05")
    wait_until(lambda: lines_in(tmp_path / "ran") > 10 or run.poll() is not None)
    run.send_signal(signal.SIGINT)
    summary, _ = finish(run, 130)
    assert summary["interrupted"]
    assert summary["trials"] == len(project.hunt_log()) > 0


def test_a_time_limit_ends_the_hunt_and_dask_s_settings_stay_out_of_it(project):
    unset = ["PYTHONHASHSEED", "OMP_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_"]
    script = " && ".join(f'[ "${name}" = "{os.environ.get(name, "")}" ]' for name in unset)
    summary, _ = finish(project.start("--time 6s --vary none", "--", "sh", "-c", f"sleep 0.05; {script}"), 0)
    assert summary["trials"] == len(project.hunt_log()) > 0


def test_a_target_that_cannot_run_there_is_an_error_that_names_the_host(project):
    project.write("app.py", "import absent_everywhere\n")
    _, stderr = finish(project.start("--iters 4", "app.py"), 2)
    assert "absent_everywhere" in stderr
    assert "on alpha" in stderr or "on beta" in stderr
    assert not list((project.folder / "run").iterdir())


def test_a_shard_that_another_s_error_stops_before_any_result_is_not_kept(project, tmp_path):
    script = f"""cd {tmp_path}; if [ $(uname -n) = alpha ]; then touch alpha; exec sleep 200; fi
        until [ -e alpha ]; do sleep 0.1; done; absent_everywhere"""
    _, stderr = finish(project.start("--iters 4 --vary none --timeout 4m", "--", "sh", "-c", script), 2)
    assert "on beta" in stderr
    assert not list((project.folder / "run").iterdir())


def test_an_address_that_leads_nowhere_is_an_error(project):
    project.write("app.py", "")
    _, stderr = finish(project.start("--iters 4", "app.py", address="nonsense://127.0.0.1:1"), 2)
    assert "cannot reach a Dask scheduler" in stderr


def test_only_what_the_target_names_or_imports_is_sent(tmp_path):
    files = {
        "app.py": "import json, near\ndef late():\n    from space.inner import name\n",
        "near.py": "import pkg.part, native",
        "native.abi3.so": "",
        "pkg/__init__.py": "",
        "pkg/table.csv": "",
        "space/inner.py": "not python",
        "input.txt": "",
    }
    private = [
        "pkg/.env",
        "pkg/__pycache__/part.pyc",
        "space/other.py",
        "notes.txt",
        "v/pyvenv.cfg",
        "v/bin/tool",
    ]
    for name, text in {**files, **dict.fromkeys(private, "")}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    chosen = payload.choose(
        tmp_path, "app.py", ["--in=input.txt", "/etc/passwd", "v/bin/tool", "x" * 999], []
    )
    assert chosen == {tmp_path / name for name in files}
    near = {tmp_path / name for name in ("near.py", "native.abi3.so", "pkg/__init__.py", "pkg/table.csv")}
    assert payload.choose(tmp_path, "-m", ["near"], []) == near
    assert payload.choose(tmp_path, "-c", ["import near"], []) == near
