"""Opens a store without setting it up."""

from db.database import Database
from db.settings import StoreSettings
from db.store import Store


class _UntouchedFile(Database):
    """Connecting as a store would create a SQLite file, or change its journal mode. As a source it does neither."""

    def __str__(self) -> str:
        return super().__str__().replace("source.url", "store.url", 1)


def open_untouched(settings: StoreSettings) -> Database:
    database = Store(settings).database
    return _UntouchedFile("source", settings.url, settings.timeout_ms) if database.dialect == "sqlite" else database
