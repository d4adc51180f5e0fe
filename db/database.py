"""One open database: finding it, making sure that it is ours, and transactions with clear errors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, DBAPIError

from tuner.db.schema import REVISION, VERSION_TABLE
from tuner.kernels.errors import InputError, StorageError, TunerError

LOCK_WAIT_S = 10.0
MIGRATIONS = Path(__file__).with_name("migrations")

_CAUSES = {  # by SQLite's primary result code
    "BUSY": "is locked by another program; try again when that has finished",
    "LOCKED": "is locked by another program; try again when that has finished",
    "READONLY": "is read-only",
    "FULL": "is on a full disk; what was stored so far is safe",
    "IOERR": "could not be read or written; its disk may be full",
    "CANTOPEN": "cannot be opened; check that it and its folder may be written",
}


class Database:
    """SQLite files use a write-ahead log, so that readers and one writer never wait for each other."""

    def __init__(self, db: str | os.PathLike[str], *, create: bool) -> None:
        url, self.label = _locate(os.fspath(db), create)
        self._sqlite = url.get_backend_name() == "sqlite"
        self._in_transaction = False
        # With no isolation level, sqlite3 leaves BEGIN to us, and so a migration is atomic too.
        options = {"isolation_level": None, "timeout": LOCK_WAIT_S} if self._sqlite else {}
        try:
            engine = sa.create_engine(url, connect_args=options, poolclass=sa.NullPool)
        except (ImportError, ArgumentError) as error:
            raise InputError(f"{self.label} needs a driver that is not installed: {error}") from None
        with self._translated():
            self._connection = engine.connect()
        try:
            self._bring_up_to_date(create)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def transaction(self, *, write: bool = False, durable: bool = False) -> Iterator[sa.Connection]:
        """A snapshot to read, or changes made all or not at all. One inside another joins it.

        Any commit outlives the process. A `durable` one waits for the disk, and outlives a power cut.
        """
        if self._in_transaction:
            yield self._connection
            return
        self._in_transaction = True
        try:
            with self._translated(), self._connection.begin():
                if self._sqlite and write:
                    self._connection.exec_driver_sql(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
                if self._sqlite:
                    self._connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
                yield self._connection
        finally:
            self._in_transaction = False

    def insert(self, table: sa.Table) -> Any:
        """An INSERT that can take an ON CONFLICT clause."""
        return import_module(f"sqlalchemy.dialects.{self._connection.dialect.name}").insert(table)

    def _bring_up_to_date(self, create: bool) -> None:
        with self.transaction() as connection:
            tables = sa.inspect(connection).get_table_names()
            version = sa.text(f"SELECT version_num FROM {VERSION_TABLE}")
            revision = connection.scalar(version) if VERSION_TABLE in tables else None
        if revision == REVISION:
            return
        if revision is None and tables:
            raise InputError(f"{self.label} is another program's database, not tuner's")
        if revision is None and not create:
            raise InputError(f"{self.label} holds no results; `tuner sweep` measures some")
        if revision is not None and str(revision) > REVISION:
            raise InputError(f"{self.label} was written by a newer release of tuner; upgrade to read it")
        self._migrate()

    def _migrate(self) -> None:
        from alembic import command, config  # a fifth of a second that an up-to-date database never pays

        if self._sqlite:
            with self._translated(), self._connection.begin():
                self._connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        with self.transaction(write=True, durable=True) as connection:
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(settings, REVISION)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            raise self._explain(error.orig) from error

    def _explain(self, error: BaseException | None) -> TunerError:
        code = getattr(error, "sqlite_errorname", "_").split("_")[1]
        if code == "NOTADB":
            return InputError(f"{self.label} is not a tuner database")
        if code == "CORRUPT":
            return InputError(f"{self.label} is damaged")
        return StorageError(f"{self.label} {_CAUSES.get(code) or 'failed: ' + ' '.join(str(error).split())}")


def _locate(db: str, create: bool) -> tuple[sa.URL, str]:
    """The URL to open, and what messages call it. They quote no part of a server's URL."""
    if "://" not in db:
        return _file_url(Path(db), create), db
    try:
        url = sa.make_url(db)
    except (ArgumentError, ValueError):
        raise InputError("the database URL cannot be read; write it like sqlite:///tuner.db") from None
    backend = url.get_backend_name()
    if backend not in ("sqlite", "postgresql"):
        raise InputError(f"{backend} databases are not supported; give a file or a sqlite:/// URL")
    if "@" in (url.host or ""):  # the rest of a password, which the driver's errors would quote as the host
        raise InputError("write an @ in the database URL's password as %40")
    if backend == "sqlite" and url.database not in (None, "", ":memory:") and "uri" not in url.query:
        path = str(url.database)
        return _file_url(Path(path), create).update_query_dict(url.query), path
    return url, f"the {backend} database"


def _file_url(path: Path, create: bool) -> sa.URL:
    if path.is_dir():
        raise InputError(f"{path} is a folder, not a database")
    if not path.exists() and not create:
        raise InputError(f"there is no database at {path}; `tuner sweep` makes one, and --db names another")
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent} to keep {path.name} in")
    path = path.resolve()
    query = {"uri": "true"}
    writable = os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)
    if path.exists() and not writable and not Path(f"{path}-wal").exists():
        # With no log there is no writer. To read in the usual way, SQLite would have to create the log.
        query |= {"mode": "ro", "immutable": "1"}
    return sa.URL.create("sqlite", database=path.as_uri(), query=query)


def is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"
