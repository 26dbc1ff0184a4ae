"""Names in SQL that we write as text."""

from sqlalchemy.dialects import mysql, postgresql

# With named parameters SQLAlchemy leaves a % as it is. SQLite quotes as PostgreSQL does.
_STANDARD = postgresql.dialect(paramstyle="named").identifier_preparer  # type: ignore[no-untyped-call]
_MYSQL = mysql.dialect(paramstyle="named").identifier_preparer


def quote(*names: str | None) -> str:
    """A dotted name. A schema of None is left out."""
    return ".".join(map(_STANDARD.quote_identifier, (name for name in names if name is not None)))


def quote_mysql(*names: str | None) -> str:
    return ".".join(map(_MYSQL.quote_identifier, (name for name in names if name is not None)))
