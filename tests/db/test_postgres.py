"""What a server adds. The store's own tests run against one too. All times here are made up."""

import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.commands import TINY, tuner
from tests.db.synthetic import GPU, LAYER, add_round, fill, random_layer, trial
from tests.postgres import free_port, query
from tuner.db import schema
from tuner.db.backend import database
from tuner.db.backend import postgres as settings
from tuner.db.backend.address import masked
from tuner.db.backend.location import locate
from tuner.db.store import Store
from tuner.errors import InputError, StorageError
from tuner.kernels.core.network import Network
from tuner.reports.analysis.compare import compare
from tuner.reports.exports.export import export_t4, export_text
from tuner.reports.report import FORMATS, make_report
from tuner.reports.text.changes import render
from tuner.results.devices import Scope
from tuner.selection.derive import refit

pytestmark = pytest.mark.slow


def test_the_same_migrations_build_the_declared_schema(postgres):
    url = postgres.new_database()
    Store(url.replace("postgresql:", "postgres:"), create=True).close()
    with sa.create_engine(locate(url).url, poolclass=sa.NullPool).connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": schema.VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []


def test_reports_and_exports_are_those_of_a_file_and_hold_no_password(postgres, tmp_path):
    url, outputs = postgres.new_database(), []
    for number, db in enumerate((url, tmp_path / "a.db")):
        with Store(db, create=True) as store:
            fill(store, 14)
            refit(store, GPU)
        export_t4(db, Scope(), tmp_path / str(number))
        texts = [make_report(db, Scope(), format_) for format_ in FORMATS]
        outputs.append(texts + [export_text(db, Scope(), format_) for format_ in ("json", "python", "c")])
    assert outputs[0] == outputs[1]
    compared = render(compare(url, url, url, Scope(), 0.1), "json")
    assert f", in {url.rpartition('/')[2]}" in compared
    t4 = [path.read_text() for path in (tmp_path / "0").iterdir()]
    assert t4
    assert not any("s3cret" in text for text in (*outputs[0], compared, *t4))


def test_writers_that_start_together_on_an_empty_database_lose_nothing(postgres):
    """Each has the same layers in another order, which is how transactions come to wait for each other."""
    url, rng, writers = postgres.new_database(), random.Random(0), 4
    layers = list({random_layer(rng) for _ in range(12)})
    start = threading.Barrier(writers)

    def write(seed):
        own = random.Random(seed).sample(layers, len(layers))
        start.wait()
        with Store(url, create=True) as store:
            store.add_network(Network(f"net{seed % 2}", tuple(own)))
            for layer in own:
                running = trial(layer=layer, host=f"board{seed}")
                store.mark_running(GPU, running, "1")
                store.add_trial(GPU, running)
                add_round(store, layer, {"gemm": 1.0 + seed})
                store.set_rule(GPU, False, {})

    with ThreadPoolExecutor(writers) as pool:
        list(pool.map(write, range(writers)))
    tables = ("devices", "layers", "network_layers", "trials", "rounds", "running")
    counts = [query(url, f"SELECT count(*) FROM {table}")[0][0] for table in tables]
    assert counts == [1, len(layers), 2 * len(layers), 2 * writers * len(layers), writers * len(layers), 0]


def test_a_report_reads_one_snapshot(postgres):
    url = postgres.new_database()
    with Store(url, create=True) as writer, database.Database(url, create=False) as reader:
        count = sa.select(sa.func.count()).select_from(schema.trials)
        with reader.transaction() as connection:
            assert connection.scalar(count) == 0
            writer.add_trial(GPU, trial())
            assert connection.scalar(count) == 0


def test_a_sweep_outlives_a_restart_and_says_so_when_the_server_stays_away(postgres, monkeypatch):
    with Store(postgres.new_database(), create=True) as store:
        store.add_trial(GPU, trial())
        postgres.stop()
        try:
            with monkeypatch.context() as patch, pytest.raises(StorageError, match=r"/postgres failed"):
                patch.setattr(database, "RECONNECT_S", 0)
                store.add_trial(GPU, trial())
        finally:
            restart = threading.Timer(0.3, postgres.start)
            restart.start()
        store.add_trial(GPU, trial())
        restart.join()
        assert len(store.trials(GPU, LAYER, "direct")) == 2


def test_a_database_that_cannot_be_used_gets_its_cause(postgres, monkeypatch):
    monkeypatch.setattr(settings, "CONNECT_S", 2.0)
    theirs = postgres.new_database()
    query(theirs, "CREATE TABLE trials (x int)")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        for url, cause in (
            (postgres.url("nowhere"), "does not exist"),
            (theirs.replace("word@", "w0rd@"), "password authentication failed"),
            (theirs.replace(str(postgres.port), str(free_port())), "Connection refused"),
            (theirs.replace(str(postgres.port), str(mute.getsockname()[1])), "no answer"),
            (theirs, "another program's"),
        ):
            with pytest.raises(InputError, match=cause) as caught:
                Store(url, create=True)
            assert "s3cret" not in str(caught.value)
            assert "\n" not in str(caught.value)
    assert query(theirs, "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'") == [(1,)]


@pytest.mark.parametrize(
    "args",
    [
        ["sweep", TINY, "--db={url}", "--debug"],
        ["report", "{url}"],  # the parser quotes a stray argument
        ["layers", "{url}"],
        ["merge", "--db", "postgresql:/me:s3cret@127.0.0.1/results", "{url}"],
    ],
    ids=lambda args: args[0],
)
def test_no_command_shows_a_password(tmp_path, args):
    url = f"postgresql://me:s3cret@127.0.0.1:{free_port()}/results"
    done = tuner(*(arg.format(url=url) for arg in args), cwd=tmp_path)
    assert done.returncode != 0
    assert done.stderr
    assert "s3cret" not in done.stdout + done.stderr
    assert list(tmp_path.iterdir()) == []


def test_only_passwords_are_masked():
    assert masked("postgresql://me:a@b/c@host:5432/db") == "postgresql://me:***@host:5432/db"
    assert (
        masked("postgresql://host/db?password=a&sslpassword=b")
        == "postgresql://host/db?password=***&sslpassword=***"
    )
    assert masked("host=h password=a dbname=d") == "host=h password=*** dbname=d"
    for harmless in ("postgresql://me@host:5432/db", "ssh:pi@board", "runs/12:30@lab.db", "tuner.db"):
        assert masked(harmless) == harmless
