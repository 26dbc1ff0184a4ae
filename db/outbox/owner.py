"""Which deployment relays from an outbox. A row is sent once, so each of two would miss what the other took."""

from collections.abc import Collection

import msgspec

from db.database import Database
from db.outbox.notes import NotesDenied, notes_of
from db.outbox.table import TABLE, resync_sql
from schemas.errors import Refused

_OWNER = "owner"


class Deployment(msgspec.Struct, frozen=True):
    prefix: str
    cluster_id: str
    # Empty for the embedded broker.
    bootstrap_servers: str
    # Of the settings file.
    folder: str

    def __str__(self) -> str:
        if self.bootstrap_servers:
            return f"kafka.prefix {self.prefix!r} on cluster {self.cluster_id} at {self.bootstrap_servers}"
        return f"kafka.prefix {self.prefix!r} on the embedded broker of {self.folder}"

    def shares_topics(self, other: "Deployment") -> bool:
        return (self.prefix, self.cluster_id) == (other.prefix, other.cluster_id)

    def succeeds(self, earlier: "Deployment") -> bool:
        """Its cluster was built anew, or it has left the embedded broker. Its replicas repair in either case."""
        if earlier.bootstrap_servers:
            return (self.prefix, self.bootstrap_servers) == (earlier.prefix, earlier.bootstrap_servers)
        return (self.prefix, self.folder) == (earlier.prefix, earlier.folder)


class Ownership:
    """Every call blocks, and may raise Outage. The outbox must exist."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._notes = notes_of(database)

    def owner(self) -> Deployment | None:
        try:
            return msgspec.json.decode(self._notes.get(_OWNER) or "", type=Deployment)
        except (NotesDenied, msgspec.DecodeError):
            return None

    def claim(self, deployment: Deployment) -> None:
        """The first to ask gets it. Raises Refused for any other, and NotesDenied if the claim cannot be noted."""
        noted, owner = self._notes.get(_OWNER) is not None, self.owner()
        if owner is None or (deployment.succeeds(owner) and not deployment.shares_topics(owner)):
            self._note(deployment, replace=noted)
        self.require(deployment)

    def require(self, deployment: Deployment) -> bool:
        """Whether the outbox has an owner. Raises Refused if that is another deployment."""
        owner = self.owner()
        if owner is not None and not deployment.shares_topics(owner):
            raise Refused(
                f"{self._database}: its outbox is relayed to {owner}, and this worker has {deployment}. Each would "
                "miss the changes that the other took. For another replica, use the same Kafka settings and another "
                "replica.name. To do without the outbox, leave `relay` out of the roles. To move it here for good, "
                "run `restock capture take-over`."
            )
        return owner is not None

    def hand_to(self, deployment: Deployment, types: Collection[str]) -> None:
        """Orders a resync too, for the changes that went to the other deployment."""
        self._note(deployment, replace=True)
        if types:
            with self._database.transaction() as connection:
                connection.exec_driver_sql(resync_sql(TABLE, types))

    def forget(self) -> None:
        self._notes.forget(_OWNER)

    def _note(self, deployment: Deployment, replace: bool) -> None:
        self._notes.put(_OWNER, msgspec.json.encode(deployment).decode(), replace)
