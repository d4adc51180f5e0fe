"""A database's address as text. Every command reads it, so this needs only the standard library."""

import os
import re

DEFAULT_DB = "tuner.db"
VARIABLE = "TUNER_DB"

# In a URL, also one that has lost a slash or its scheme; or as a setting of libpq's.
_PASSWORD = re.compile(
    r"(?:\w\w:/+[^\s:/]*:|^(?!ssh:)[\w.-]{2,}:(?!/))(?P<in_url>.+)@|password\s*=\s*(?P<setting>[^&\s]+)",
    re.IGNORECASE,
)


def or_default(db: str | os.PathLike[str] | None) -> str | os.PathLike[str]:
    return db or os.environ.get(VARIABLE) or DEFAULT_DB


def is_url(db: str) -> bool:
    return "://" in db


def has_password(text: str) -> bool:
    return _PASSWORD.search(text) is not None


def masked(text: str) -> str:
    """Returns one address, with stars for each password in it."""

    def stars(match: re.Match[str]) -> str:
        start, end = (at - match.start() for at in match.span(match.lastgroup or 0))
        return f"{match[0][:start]}***{match[0][end:]}"

    return _PASSWORD.sub(stars, text)
