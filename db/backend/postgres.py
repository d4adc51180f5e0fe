"""What PostgreSQL needs beyond SQLAlchemy: bounded waits, snapshots, and an order among writers."""

from typing import Any

import sqlalchemy as sa

CONNECT_S = 8.0  # for all of a name's addresses together, and for looking it up

_WRITERS_LOCK = 0x74756E6572  # "tuner"
_LIBPQ = {
    "application_name": "tuner",
    "client_encoding": "utf8",
    "connect_timeout": 5,
    # A server that has vanished is given up within a minute, and not after the system's two hours.
    "keepalives_idle": 20,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    "tcp_user_timeout": 50_000,
}


def connect_options(url: sa.URL) -> dict[str, Any]:
    """The URL's own settings come first."""
    return {name: value for name, value in _LIBPQ.items() if name not in url.query}


def opening(*, write: bool, durable: bool) -> str:
    """Returns a transaction's first statement. Its settings end with it, which suits a pooler too."""
    if not write:
        return "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
    commit = "" if durable else "; SET LOCAL synchronous_commit = off"
    return f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED{commit}"


def take_turn(connection: sa.Connection) -> None:
    """Waits for other transactions that have called this, a long merge among them.

    The server ends a client that freezes while it is its turn.
    """
    connection.exec_driver_sql(
        "SET LOCAL lock_timeout = '10min'; SET LOCAL idle_in_transaction_session_timeout = '2min'; "
        f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK})"
    )
