"""What inspecting needs from a database."""

from abc import ABC, abstractmethod
from collections.abc import Collection

from db.database import Database
from db.source.inspector.history import History
from db.source.inspector.signatures import CatalogueEntry


class InspectorDialect(ABC):
    def __init__(self, database: Database) -> None:
        self._database = database

    @abstractmethod
    def history(self) -> History: ...

    def catalogue_version(self) -> object:
        """Cheap to read, and equal only if the catalogue is. None if there is no such thing."""
        return None

    @abstractmethod
    def entries(self, names: Collection[str], keys: Collection[str]) -> list[CatalogueEntry]:
        """At least those with these keys, and those that these names can mean. In a stable order."""

    @abstractmethod
    def holds_rows(self, name: str) -> bool: ...
