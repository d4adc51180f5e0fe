import os
import resource
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from tests.db.synthetic import GPU, LAYER, outcome, trial
from tuner.db import schema
from tuner.db.backend import database
from tuner.db.store import Store
from tuner.errors import InputError, StorageError


def run_sql(path, *statements):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return [connection.execute(statement).fetchall() for statement in statements][-1]


def count(store):
    return len(store.trials(GPU, LAYER, "direct"))


def test_the_migrations_build_the_declared_schema(store, path):
    with sa.create_engine(f"sqlite:///{path}", poolclass=sa.NullPool).connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": schema.VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []
    assert ScriptDirectory(str(database.MIGRATIONS)).get_current_head() == schema.REVISION


def test_an_up_to_date_database_opens_without_alembic(store, path):
    code = "import sys; from tuner.db.store import Store; Store(sys.argv[1]); print('alembic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True) == "False\n"


def make_newer(path):
    Store(path, create=True).close()
    run_sql(path, "UPDATE tuner_version SET version_num = '9999'")


@pytest.mark.parametrize("create", [False, True])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_text("height,width\n" * 20), "not a tuner database"),
        (
            lambda path: run_sql(path, "CREATE TABLE trials (id)", "CREATE TABLE alembic_version (v)"),
            "another",
        ),
        (make_newer, "newer release"),
    ],
)
def test_a_file_that_we_cannot_use_is_refused_and_untouched(path, make, message, create):
    make(path)
    before = path.read_bytes()
    with pytest.raises(InputError, match=message):
        Store(path, create=create)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_missing_database_is_not_made_by_reading(tmp_path):
    for db in (tmp_path / "none.db", f"sqlite:///{tmp_path}/none.db"):
        with pytest.raises(InputError, match="no database at"):
            Store(db)
    with pytest.raises(InputError, match="no folder"):
        Store(tmp_path / "a" / "b.db", create=True)
    with pytest.raises(InputError, match="is a folder"):
        Store(tmp_path, create=True)
    assert list(tmp_path.iterdir()) == []


def test_a_path_may_hold_the_characters_of_a_url(tmp_path):
    path = tmp_path / "a b?mode=ro#%41é.db"
    with Store(path, create=True) as store:
        store.add_trial(GPU, trial())
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql+nodriver://me:s3cret@/results?password=s3cret",
        "postgresql+nodriver://me:x@s3cret@localhost/results",
        "postgresql+nodriver://me:s3cret@localhost:port/results",
        "oracle+nodriver://me:s3cret@/results",
        "://me:s3cret",
    ],
)
def test_a_password_never_shows(url):
    with pytest.raises(InputError) as caught:
        Store(url)
    assert "s3cret" not in str(caught.value)


def test_a_held_lock_stops_a_writer_and_not_a_reader(path, monkeypatch):
    monkeypatch.setattr(database, "LOCK_WAIT_S", 0.05)
    with Store(path, create=True) as store, closing(sqlite3.connect(path, isolation_level=None)) as other:
        store.add_trial(GPU, trial())
        other.execute("BEGIN EXCLUSIVE")
        other.execute("DELETE FROM trials")
        with Store(path) as reader:
            assert count(reader) == 1
        with pytest.raises(StorageError, match="locked"):
            store.add_trial(GPU, trial())
        other.execute("ROLLBACK")
        store.add_trial(GPU, trial())
        assert count(store) == 2


@pytest.mark.parametrize("names", ["aaaa", "abcd"])
def test_threads_make_new_databases_at_the_same_moment(tmp_path, names):
    barrier = threading.Barrier(len(names))

    def add_one(path):
        barrier.wait()
        with Store(path, create=True) as store:
            store.add_trial(GPU, trial())

    for turn in range(3):
        paths = [tmp_path / f"{name}{turn}.db" for name in names]
        with ThreadPoolExecutor(len(paths)) as pool:
            list(pool.map(add_one, paths))
        for path in paths:
            assert run_sql(path, "SELECT count(*) FROM trials") == [(paths.count(path),)]


def test_a_new_database_waits_for_another_that_is_making_it(path, monkeypatch):
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with monkeypatch.context() as patch, pytest.raises(StorageError, match="locked"):
            patch.setattr(database, "LOCK_WAIT_S", 0.05)
            Store(path, create=True)
        monkeypatch.setattr(database.time, "sleep", lambda _: other.rollback())
        Store(path, create=True).close()
    assert run_sql(path, "PRAGMA journal_mode") == [("wal",)]


def test_a_read_only_file_in_a_read_only_folder_can_be_read(store, path):
    store.add_trial(GPU, trial())
    another = trial()
    store.close()
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # another user cannot enter pytest's own
        copy = Path(shutil.copy(path, folder))
        copy.chmod(0o444)
        copy.parent.chmod(0o555)
        root = os.getuid() == 0  # whom permissions do not bind
        if root:
            os.setresuid(65534, 65534, 0)
        try:
            with Store(copy) as reader:
                assert count(reader) == 1
                with pytest.raises(StorageError, match="read-only"):
                    reader.add_trial(GPU, another)
        finally:
            if root:
                os.setresuid(0, 0, 0)
        assert list(copy.parent.iterdir()) == [copy]


def test_a_full_disk_loses_nothing_that_was_stored(store, path):
    stored, before = 0, resource.getrlimit(resource.RLIMIT_FSIZE)
    trials = [trial(result=outcome(message="x" * 50_000)) for _ in range(30)]
    resource.setrlimit(resource.RLIMIT_FSIZE, (800_000, before[1]))
    try:
        with pytest.raises(StorageError, match="full"):
            for one in trials:
                store.add_trial(GPU, one)
                stored += 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert count(store) == stored > 0
    assert run_sql(path, "PRAGMA integrity_check") == [("ok",)]
