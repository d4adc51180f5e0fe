"""One open database: making sure that it is ours and up to date, and transactions with clear errors."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, DBAPIError

from tuner.closing import Closing
from tuner.db.backend import postgres
from tuner.db.backend.address import is_url
from tuner.db.backend.location import Location, locate
from tuner.db.schema import REVISION, VERSION_TABLE
from tuner.errors import InputError, StorageError, TunerError

LOCK_WAIT_S = 10.0
RECONNECT_S = 30.0  # time for a server to restart
MIGRATIONS = Path(__file__).parents[1] / "migrations"

_ALEMBIC = threading.Lock()  # it keeps the running migration in globals

_LOCKED = "is locked by another program; try again when that has finished"
_FULL = "is on a full disk; what was stored so far is safe"
_CAUSES = {  # by SQLite's primary result code, or PostgreSQL's SQLSTATE
    "BUSY": _LOCKED,
    "LOCKED": _LOCKED,
    "55P03": _LOCKED,
    "READONLY": "is read-only",
    "25006": "is read-only",
    "FULL": _FULL,
    "53100": _FULL,
    "IOERR": "could not be read or written; its disk may be full",
    "CANTOPEN": "cannot be opened; check that it and its folder may be written",
}


class Database(Closing):
    """SQLite files use a write-ahead log, so that readers and one writer never wait for each other.

    An older file that must not be written is read through an up-to-date copy.
    """

    def __init__(self, db: str | os.PathLike[str], *, create: bool, read_only: bool = False) -> None:
        self.location = locate(os.fspath(db), create=create, read_only=read_only)
        self.label, self._sqlite = self.location.label, not self.location.on_server
        self._in_transaction = self._has_turn = False
        self._held = ExitStack()
        self._last_error: BaseException | None = None
        try:
            self._open(self.location)
            self._bring_up_to_date(create, read_only)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._held.close()

    @contextmanager
    def transaction(self, *, write: bool = False, durable: bool = False) -> Iterator[sa.Connection]:
        """Gives a snapshot to read, or makes changes all or not at all. One inside another joins it.

        Any commit outlives the process. A `durable` one waits for the disk, and outlives a power cut.
        """
        if self._in_transaction:
            yield self._connection
            return
        self._in_transaction = True
        try:
            with self._translated(), self._begin(write, durable):
                yield self._connection
        finally:
            self._in_transaction = self._has_turn = False

    def take_turn(self) -> None:
        """Call it before writing anything that another writer may be writing too.

        SQLite has one writer anyway. On a server, trials are added side by side, and the rest in turn.
        """
        if not self._sqlite and not self._has_turn:
            postgres.take_turn(self._connection)
            self._has_turn = True

    def insert(self, table: sa.Table) -> Any:
        """Returns an INSERT that can take an ON CONFLICT clause."""
        return import_module(f"sqlalchemy.dialects.{self._connection.dialect.name}").insert(table)

    def put(self, table: sa.Table, key: dict[str, Any], **values: Any) -> int:
        """Returns the id of the row with this natural key, which is added if need be and given `values`."""
        self.take_turn()
        self._connection.execute(self.insert(table).on_conflict_do_nothing(), key | values)
        if values:
            self._connection.execute(table.update().filter_by(**key).values(values))
        return int(self._connection.execute(sa.select(table.c.id).filter_by(**key)).scalar_one())

    def _open(self, location: Location) -> None:
        with self._translated():
            self._connection = self._held.enter_context(_connect(location))
        sa.event.listen(self._connection.engine, "handle_error", self._claim)

    def _claim(self, context: sa.engine.ExceptionContext) -> None:
        """In a merge, one database's error passes through the other's transaction."""
        self._last_error = context.original_exception

    def _begin(self, write: bool, durable: bool) -> sa.RootTransaction:
        """Nothing is lost with a connection that broke between transactions, so it is made again."""
        if not self._sqlite:
            statements = [postgres.opening(write=write, durable=durable)]
        elif write:
            statements = [f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}", "BEGIN IMMEDIATE"]
        else:
            statements = ["BEGIN"]
        give_up_at = time.monotonic() + RECONNECT_S
        while True:
            try:
                with ExitStack() as undo:
                    undo.callback(self._connection.rollback)
                    transaction = self._connection.begin()
                    for statement in statements:
                        self._connection.exec_driver_sql(statement)
                    undo.pop_all()
                return transaction
            except DBAPIError:
                if not self._connection.invalidated or time.monotonic() > give_up_at:
                    raise
                time.sleep(0.2)

    def _bring_up_to_date(self, create: bool, read_only: bool) -> None:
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
        if read_only and not self._sqlite:
            raise InputError(
                f"{self.label} is from an older release; `tuner report` on it brings it up to date"
            )
        if self.location.url.query.get("mode") == "ro":
            self._migrate_a_copy()
        else:
            self._migrate()

    def _migrate(self) -> None:
        from alembic import command, config  # a fifth of a second that an up-to-date database never pays

        if self._sqlite:
            with self._translated():
                _start_log(self._connection.connection.dbapi_connection)
        with self.transaction(write=True, durable=True) as connection:
            self.take_turn()  # whoever comes second finds nothing left to do
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            with _ALEMBIC:
                command.upgrade(settings, REVISION)

    def _migrate_a_copy(self) -> None:
        copy = str(Path(self._held.enter_context(TemporaryDirectory(prefix="conv-tuner-")), "copy.db"))
        original: Any = self._connection.connection.dbapi_connection
        with self._translated(), closing(sqlite3.connect(copy)) as connection:
            original.backup(connection)
        self._open(locate(copy))
        self._migrate()
        self._connection.close()
        self._open(locate(copy, read_only=True))

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            if self._in_transaction and error.orig is not self._last_error:
                raise
            raise self._explain(error.orig) from error
        except sqlite3.Error as error:
            raise self._explain(error) from error

    def _explain(self, error: BaseException | None) -> TunerError:
        code = getattr(error, "sqlstate", "") or getattr(error, "sqlite_errorname", "_").split("_")[1]
        if code == "NOTADB":
            return InputError(f"{self.label} is not a tuner database")
        if code == "CORRUPT":
            return InputError(f"{self.label} is damaged")
        return StorageError(f"{self.label} {_CAUSES.get(code) or 'failed: ' + ' '.join(str(error).split())}")


def _start_log(connection: Any) -> None:
    """SQLite does not wait for the lock that this needs, since two that both read first would deadlock."""
    give_up_at = time.monotonic() + LOCK_WAIT_S
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL").close()
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > give_up_at:
                raise
            time.sleep(0.01)


def _connect(location: Location) -> sa.Connection:
    # With no isolation level, sqlite3 leaves BEGIN to us, and so a migration is atomic too.
    options = {"isolation_level": None, "timeout": LOCK_WAIT_S}
    try:
        engine = sa.create_engine(
            location.url,
            connect_args=postgres.connect_options(location.url) if location.on_server else options,
            poolclass=sa.NullPool,
        )
    except (ImportError, ArgumentError) as error:
        remedy = "; the `postgres` extra has one" * location.on_server
        raise InputError(f"{location.label} needs a driver that is not installed ({error}){remedy}") from None
    if not location.on_server:
        return engine.connect()
    attempt: Future[sa.Connection] = Future()

    def connect() -> None:
        try:
            attempt.set_result(engine.connect())
        except Exception as error:
            attempt.set_exception(error)

    threading.Thread(target=connect, daemon=True).start()  # a lookup of the name has no time limit
    try:
        return attempt.result(postgres.CONNECT_S)
    except TimeoutError:
        cause = f"no answer in {postgres.CONNECT_S:g} s"
    except DBAPIError as error:
        cause = str(error.orig).strip().partition("\n")[0]
    raise InputError(f"{location.label} cannot be reached: {' '.join(cause.split())}")


def reach(db: str | os.PathLike[str]) -> None:
    """Raises InputError now if `db` is a server that could not be opened later. It changes nothing."""
    if is_url(os.fspath(db)) and (location := locate(os.fspath(db), create=True)).on_server:
        _connect(location).close()


def is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"
