"""The store: whether it answers, the rights that a worker needs, and whose it is."""

from collections.abc import Iterator
from contextlib import closing

from db.database import Database
from db.preflight import rights
from db.preflight.store import open_untouched
from db.store.migrate import FORMATS, require_utf8, stored_format
from db.store.replica import StoreIdentity
from pipeline.config.settings import Settings
from pipeline.operations.check.items import REACH_MS, CheckItem, trying

_REMEDY = "Give the user of store.url all rights in this database, or correct store.url."


def check_store(settings: Settings) -> Iterator[CheckItem]:
    impatient = settings.store.model_copy(update={"timeout_ms": min(settings.store.timeout_ms, REACH_MS)})
    with closing(open_untouched(impatient)) as database:
        if database.path and not database.path.exists():
            yield from _rights(database)
            yield CheckItem("store.format", "ok", f"There is no file {database.path} yet. `restock run` creates it.")
            return
        rights.reach(database)
    with closing(open_untouched(settings.store)) as database:
        yield CheckItem("store", "ok", f"{database} answers.")
        yield from trying("store.rights", _REMEDY, _rights(database))
        yield from trying("store.encoding", _REMEDY, _encoding(database))
        yield from trying("store.format", _REMEDY, _contents(database, settings.replica.name))


def _rights(database: Database) -> Iterator[CheckItem]:
    name = "store.rights"
    if database.path and (path := rights.unwritable(database.path)):
        yield CheckItem(
            name, "problem", f"This user cannot write to {path}.", "Create it, or let this user write there."
        )
    elif database.dialect == "mysql" and not database.url.database:
        yield CheckItem(name, "problem", "store.url names no database.", "Write it as mysql://user:password@host/name.")
    elif database.dialect != "sqlite" and rights.is_read_only(database):
        yield CheckItem(name, "problem", "The server is read-only, or a standby.", "Point store.url at the primary.")
    elif database.dialect != "sqlite" and (grants := rights.store_grants(database)):
        detail = "This user may not create, alter and write all of the store's tables and views."
        yield CheckItem(name, "problem", detail, "Grant that.", grants)
    else:
        yield CheckItem(name, "ok", "This user may create and write the store.")


def _encoding(database: Database) -> Iterator[CheckItem]:
    require_utf8(database)
    yield CheckItem("store.encoding", "ok", "It can hold any text.")


def _contents(database: Database, replica: str) -> Iterator[CheckItem]:
    name = "store.format"
    if (found := stored_format(database)) is None:
        yield CheckItem(name, "ok", "It has no tables of Restock's yet. `restock run` creates them.")
        return
    if found == FORMATS[-1]:
        yield CheckItem(name, "ok", f"It has this release's format, {found}.")
    else:
        detail = f"It has format {found}. `restock run` upgrades it to {FORMATS[-1]}, which older workers cannot use."
        yield CheckItem(name, "warning", detail, "Upgrade all of this replica's workers together.")
    if (identity := StoreIdentity(database).identity()) is None:
        return
    if identity.name == replica:
        yield CheckItem("store.owner", "ok", f"It belongs to replica {replica!r}.")
    else:
        detail = f"It belongs to replica {identity.name!r}, but replica.name is {replica!r}."
        yield CheckItem("store.owner", "problem", detail, "Use that name, or give this replica a store of its own.")
