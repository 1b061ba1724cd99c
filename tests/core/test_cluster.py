"""A real scheduler and real workers, on loopback."""

import copy
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from arfsynth import ArfsynthError, DataError, Synthesizer, UsageError
from arfsynth.core.executors import Progress, open_executor
from tests.model.schemas import run, shop

dask = pytest.importorskip("dask")

SETTINGS = {"seed": 1, "trees": 2, "percentiles": False}


class Dask:
    """A scheduler and one worker, started as the docs do."""

    def __init__(self, folder, cleanup):
        self.folder, self._cleanup, self.scheduler = folder, cleanup, None

    def start(self):
        (where := self.folder / "scheduler.json").unlink(missing_ok=True)
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", where)
        wait_until(lambda: where.exists() and where.read_text().rstrip().endswith("}"))
        self.address = json.loads(where.read_text())["address"]
        self._add_worker()

    def replace_worker(self):
        """The only worker holds every shared value, so all of them are lost."""
        self.worker.kill()
        self._add_worker()

    def _add_worker(self):
        options = ["--no-nanny", "--nthreads", "1", "--local-directory", self.folder]
        self.worker = self._start("worker", self.address, *options)

    def _start(self, *words):
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        with (self.folder / "log").open("a") as log:
            command = [sys.executable, "-m", "dask", *words, *loopback]
            process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        return process


def wait_until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def impatient():
    return dask.config.set({"distributed.comm.timeouts.connect": "0.5s"})


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    with ExitStack() as cleanup:
        yield Dask(tmp_path_factory.mktemp("dask"), cleanup)


@pytest.fixture
def cluster(processes):
    if processes.scheduler is None or processes.scheduler.poll() is not None:
        processes.start()
    return processes


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Enough rows for several parts."""
    rng, rows = np.random.default_rng(0), 140_000
    x = rng.normal(size=rows)
    table = pa.table(
        {"x": x, "y": (x + rng.normal(size=rows)).round(1), "town": rng.choice(["Ås", "Ely"], rows)}
    )
    path = tmp_path_factory.mktemp("data") / "data.parquet"
    pq.write_table(table, path, row_group_size=70_000)
    return path


def fit(table, address=None, **settings):
    return Synthesizer(**SETTINGS | settings, cluster=address).fit(table).set_params(cluster=None)


def write_rows(model, rows, path, address=None):
    with tempfile.TemporaryDirectory() as folder:
        model.save(saved := f"{folder}/model.arf")
        run("generate", saved, "-n", rows, "--seed", 2, "-o", path, *["--cluster", address] * bool(address))
    return path


def on_cluster(model, address):
    return copy.copy(model).set_params(cluster=address)


@pytest.fixture(scope="module")
def model(data):
    return fit(data)


def test_fit_gives_the_same_model(cluster, data, model, arfsynth, tmp_path):
    relative = os.path.relpath(data, tmp_path)  # The workers run in another folder.
    flags = ["--seed", 1, "--trees", 2, "--no-percentiles", "--cluster", cluster.address]
    done = arfsynth("fit", relative, "-o", "there.arf", *flags)
    assert done.stdout == done.stderr == ""
    assert rows_of(Synthesizer.load(tmp_path / "there.arf")) == rows_of(model)


def rows_of(model):
    return pa.concat_tables(model.sample_batches(5000, seed=3))


def test_fit_from_csv_whose_rows_travel_with_the_tasks(cluster, model, tmp_path):
    path = write_rows(model, 60_000, tmp_path / "data.csv")
    here, there = (fit(path, address) for address in (None, cluster.address))
    assert rows_of(there) == rows_of(here)


def test_generate_gives_the_same_csv(cluster, model, tmp_path):
    here, there = write_rows(model, 70_000, tmp_path / "a.csv"), tmp_path / "b.csv"
    assert write_rows(model, 70_000, there, cluster.address).read_bytes() == here.read_bytes()


def test_density_is_the_same(cluster, data, model):
    assert on_cluster(model, cluster.address).density(data, keep="x").equals(model.density(data, keep="x"))


def test_a_database_is_the_same(cluster, tmp_path):
    shop(tmp_path / "shop.sqlite")
    model = fit(tmp_path / "shop.sqlite", trees=1, max_rounds=0)
    here, there = (on_cluster(model, address).sample(seed=1) for address in (None, cluster.address))
    assert len(here["line"]) > 1000 and all(there[name].equals(here[name]) for name in here)


def test_a_tasks_error_arrives_as_itself(cluster):
    with pytest.raises(DataError, match="'essay' has a cell above the limit"):
        fit(pa.table({"essay": ["x" * 1_000_001, *"abcde"]}), cluster.address)


def test_a_tasks_warning_arrives(cluster, arfsynth, tmp_path):
    (path := tmp_path / "latin.csv").write_text("email,first_name\n" + "a@b.com,Ann\n" * 30)
    columns = {"first_name": {"identifier": "first_name"}}
    fit(path, locale="ru_RU", encoding="latin-1", columns=columns).save(tmp_path / "model.arf")
    assert (
        "latin-1 lacks"
        in arfsynth("generate", "model.arf", "-o", "out.csv", "--cluster", cluster.address).stderr
    )


def test_a_worker_with_another_version(cluster, monkeypatch):
    monkeypatch.setattr("arfsynth.core.cluster.__version__", "0.0")
    with pytest.raises(ArfsynthError, match=r"lacks arfsynth 0\.0"), open_executor(cluster=cluster.address):
        pass


def test_an_unreachable_scheduler(arfsynth, model, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"tcp://127.0.0.1:{server.getsockname()[1]}"
    model.save(tmp_path / "model.arf")
    environment = os.environ | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "0.2s"}
    done = arfsynth("generate", "model.arf", "-o", "out.csv", "--cluster", address, status=1, env=environment)
    assert f"cannot reach a Dask scheduler at {address}" in done.stderr and done.stderr.count("\n") == 1
    assert names_in(tmp_path) == ["model.arf"]


def test_without_dask(monkeypatch):
    monkeypatch.delitem(sys.modules, "arfsynth.core.cluster", raising=False)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(UsageError, match=r"arfsynth\[cluster\]"), open_executor(cluster="unused"):
        pass


def sabotage(monkeypatch, harm, stage=None):
    """Do harm once, when a stage, or else the first one, has had its first result."""
    harms = [harm]

    def track(self, steps, what, total=None):
        for step in steps:
            if harms and stage in (what, None):
                harms.pop()()
            yield step

    monkeypatch.setattr(Progress, "track", track)


def test_a_worker_killed_in_fit(cluster, data, model, monkeypatch):
    first = cluster.worker
    sabotage(monkeypatch, cluster.replace_worker, "ARF round 0")
    survivor = fit(data, cluster.address)
    assert first.wait() == -9 and rows_of(survivor) == rows_of(model)


def test_workers_write_parquet_parts_though_one_is_killed(cluster, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = cluster.worker
    sabotage(monkeypatch, cluster.replace_worker)
    write_rows(model, 400_000, "there.parquet", cluster.address)
    assert first.wait() == -9
    assert names_in(tmp_path / "there.parquet") == [f"part-00000{n}.parquet" for n in range(7)]
    assert pq.read_table("there.parquet") == pq.read_table(write_rows(model, 400_000, "here.parquet"))


def test_a_paused_worker_is_waited_for_but_not_for_ever(cluster):
    from distributed import Client

    def pause(limit):
        client.run(lambda dask_worker: setattr(dask_worker.memory_manager, "memory_pause_fraction", limit))

    with Client(cluster.address, set_as_default=False) as client:
        with impatient(), open_executor(cluster=cluster.address) as executor:
            pause(1e-9)
            wait_until(lambda: not client.sync(client.scheduler.ncores_running))
            with pytest.raises(ArfsynthError, match=r"paused.*--memory-limit"):
                list(executor.map(abs, [-1]))
        threading.Timer(0.3, pause, [0.99]).start()
        with open_executor(cluster=cluster.address) as executor:
            assert list(executor.map(abs, [-1])) == [1]


def test_losing_the_last_worker_and_then_the_scheduler(cluster):
    with impatient(), open_executor(cluster=cluster.address) as executor:
        for victim, message in [(cluster.worker, "no workers"), (cluster.scheduler, "lost the scheduler")]:
            results = executor.map(abs, range(10**9))
            victim.kill()
            victim.wait()
            with pytest.raises(ArfsynthError, match=message):
                list(results)
