"""Keeps a relay away from an outbox that another deployment relays from."""

from dataclasses import dataclass
from pathlib import Path

import structlog

from db.outbox.notes import NotesDenied
from db.outbox.owner import Deployment, Ownership
from schemas.errors import Refused
from topics.cluster import Cluster

log = structlog.get_logger()


def deployment_of(cluster: Cluster, folder: Path) -> Deployment:
    address = "" if cluster.is_embedded() else cluster.settings.bootstrap_servers or ""
    return Deployment(cluster.settings.prefix, cluster.id(), address, str(folder.resolve()))


@dataclass
class OutboxClaim:
    ownership: Ownership
    cluster: Cluster
    # Of the settings file.
    folder: Path
    _deployment: Deployment | None = None
    _denied: bool = False

    def require(self) -> None:
        """Raises Refused unless the outbox is ours. Once it is, this is one small read."""
        if self._deployment is not None:
            try:
                if self.ownership.require(self._deployment) or self._denied:
                    return
            except Refused:
                # Our cluster may have been built anew, and a relay that started since has noted that.
                self._deployment = deployment_of(self.cluster, self.folder)
                self.ownership.require(self._deployment)
                return
        deployment = deployment_of(self.cluster, self.folder)
        try:
            self.ownership.claim(deployment)
        except NotesDenied as denied:
            self._denied = True
            log.warning("The relay cannot claim the outbox, so a second deployment is not refused", reason=str(denied))
        self._deployment = deployment
