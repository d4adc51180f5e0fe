"""Where a database is: from what the user typed to a URL, and to a name that holds no password."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError

from tuner.db.backend.address import has_password, is_url
from tuner.errors import InputError

_UNREADABLE = "the database URL cannot be read; write it like postgresql://USER@HOST/NAME or sqlite:///FILE"


@dataclass(frozen=True, repr=False)
class Location:
    url: sa.URL
    label: str  # for messages
    path: Path | None = None  # of a SQLite file

    @property
    def on_server(self) -> bool:
        return self.url.get_backend_name() == "postgresql"


def locate(db: str, *, create: bool = False, read_only: bool = False) -> Location:
    if not is_url(db):
        if has_password(db) and not Path(db).exists():  # a mistyped URL must not become a file's name
            raise InputError(_UNREADABLE)
        return _file(Path(db), db, create, read_only)
    try:
        url = sa.make_url(re.sub(r"^postgres(?=[:+])", "postgresql", db.strip()))
    except (ArgumentError, ValueError):
        raise InputError(_UNREADABLE) from None
    backend = url.get_backend_name()
    if backend == "postgresql":
        return _server(url)
    if backend != "sqlite":
        raise InputError(f"{backend} databases are not supported; give a file or a postgresql:// URL")
    if url.database in (None, "", ":memory:") or "uri" in url.query:
        return Location(url, "the sqlite database")
    found = _file(Path(str(url.database)), str(url.database), create, read_only)
    return Location(found.url.update_query_dict(url.query), found.label, found.path)


def _server(url: sa.URL) -> Location:
    if "@" in f"{url.host}{url.database}":  # the rest of a password, which the driver's errors would quote
        raise InputError("write an @ in the database URL's password as %40")
    shown = sa.URL.create("postgresql", host=url.host, port=url.port, database=url.database)
    if "+" not in url.drivername:
        url = url.set(drivername="postgresql+psycopg")
    return Location(url, shown.render_as_string())


def _file(path: Path, label: str, create: bool, read_only: bool) -> Location:
    if path.is_dir():
        raise InputError(f"{path} is a folder, not a database")
    if not path.exists() and not create:
        raise InputError(f"there is no database at {path}; `tuner sweep` makes one, and --db names another")
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent} to keep {path.name} in")
    path = path.resolve()
    query = {"uri": "true"}
    if read_only or (path.exists() and not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))):
        query["mode"] = "ro"
        if not Path(f"{path}-wal").exists():
            # With no log there is no writer. To read in the usual way, SQLite would have to create the log.
            query["immutable"] = "1"
    uri = re.sub("^file://(?!/)", "file:////", path.as_uri())  # SQLite takes no host, as of a Windows share
    return Location(sa.URL.create("sqlite", database=uri, query=query), label, path)
