"""Waits for the replicas while the writer rests, and collects what is wrong with them."""

import time
from contextlib import closing
from functools import partial

from agents.reconcile.barrier import Barrier
from pipeline.config.layers import load
from pipeline.operations.connections import Connections
from schemas.errors import Outage
from tests.faults import checker, shelves
from tests.faults.watch import objections, status_of

RETRY_SECONDS = 15
PATIENCE_SECONDS = 240
# For the sink, the follower and the mirror, once the stores are right.
COPIES_SECONDS = 60
# A repair and a refill read every object, so beyond this many both limits grow in proportion.
PATIENCE_OBJECTS = 400_000
PENDING = "SELECT 1 FROM restock_waiting WHERE state IN ('looking', 'parked') UNION SELECT 1 FROM restock_outbound"
# A scan that is nearly due may begin at any moment, so it is left to end by itself.
CANCEL_LATER_SCANS = "DELETE FROM restock_scans WHERE due_at > extract(epoch FROM now()) * 1000 + 2000"
REPAIRING = "SELECT reason FROM restock_scans UNION SELECT 'refreshes' FROM restock_refreshes"


class Judge:
    def __init__(self, system, fleet, copies, say):
        # The run passes if all of these stay empty.
        self.findings = {"stuck": [], "different": [], "needless_repairs": []}
        self.objects_repaired = 0
        self._system, self._fleet, self._copies, self._say = system, fleet, copies, say
        self._scale = 1

    def after_faults(self):
        """These faults lose no record, so the replicas have to be right without any repair."""
        self._scale = max(1, self._system.source("SELECT count(*) FROM item")[0][0] / PATIENCE_OBJECTS)
        self._until_recovered()
        # The next load of a watched object may be one retry interval away.
        self.findings["different"] += _lasting(self._different, RETRY_SECONDS + 5)
        self._compare_copies()
        self.findings["needless_repairs"] += self._take_repairs()

    def after_loss(self):
        """Repairs are due now. None may be left to run later, when it could hide a lost change."""
        self._until_loaded()
        self._until_none(self._remaining_repairs)
        self._until_recovered()
        self.findings["different"] += _lasting(self._different, PATIENCE_SECONDS * self._scale)
        self._until_recovered()
        self._until_none(self._remaining_repairs)
        self._compare_copies()
        repaired = self._take_repairs().count("refresh")
        self._say(f"{repaired} objects were repaired")
        self.objects_repaired += repaired

    def after_last_rounds(self):
        """Hurries the retry rounds that remain."""
        self._system.replicas[0].run("config", "set", "retry.attempts", 0)
        self._system.replicas[0].run("config", "set", "retry.interval_ms", 2000)
        self._until_none(lambda: [f"{one.name} has rounds left" for one in self._system.replicas if one.store(PENDING)])
        self.after_faults()

    def _until_loaded(self):
        for replica in self._system.replicas:
            with closing(Connections(load(replica.config))) as connections:
                self._until_none(partial(_not_loaded, connections))
        self._say("every change has had a load")

    def _until_recovered(self):
        self._until_loaded()
        self._until_none(self._objections)
        self._say("every worker says healthy and current")

    def _until_none(self, complaints):
        if not self.findings["stuck"]:
            self.findings["stuck"] += _lasting(complaints, PATIENCE_SECONDS * self._scale)

    def _objections(self):
        reports = {member.name: status_of(member, 10) for member in self._fleet.running}
        return [
            f"{worker} says of {replica.name}: {objection}"
            for worker, report in reports.items()
            for replica in self._system.replicas
            for objection in objections(report, replica.name)
        ]

    def _different(self):
        source, replicas = self._system.source.url, self._system.replicas
        true, held = shelves.in_source(source), {one.name: shelves.in_store(one.store.url) for one in replicas}
        return [
            *(f"{one.name} item {id_}" for one in replicas for id_ in checker.different(source, one.store.url)),
            *(
                f"{name} shelf {id_} is {held[name].get(id_)}, not {true.get(id_)}"
                for name in held
                for id_ in checker.unequal(true, held[name])
            ),
        ]

    def _compare_copies(self):
        true = {"item": checker.items(self._system.source.url), "shelf": shelves.in_source(self._system.source.url)}

        def different():
            return [
                f"{name} {type_name} {id_}"
                for name, copy in self._copies.items()
                for type_name, documents in true.items()
                for id_ in checker.unequal(documents, copy.documents(type_name))
            ]

        if not self.findings["different"]:
            self.findings["different"] += _lasting(different, COPIES_SECONDS * self._scale)
            self._say("the copies are compared")

    def _remaining_repairs(self):
        for replica in self._system.replicas:
            replica.store(CANCEL_LATER_SCANS)
        return [f"{one.name} repairs: {reason}" for one in self._system.replicas for (reason,) in one.store(REPAIRING)]

    def _take_repairs(self):
        return [reason for replica in self._system.replicas for reason in checker.take_repairs(replica.store.url)]


def _lasting(complaints, seconds):
    """Those that are still there after so long. Asking more often would take the processor from the workers."""
    deadline = time.monotonic() + seconds
    while (found := complaints()) and time.monotonic() < deadline:
        time.sleep(1)
    return found


def _not_loaded(connections):
    try:
        waiting_for = next(Barrier(connections.cluster, connections.store, None).loaded_once(), None)
    except Outage as outage:
        waiting_for = str(outage)
    return [f"{connections.settings.replica.name}: {waiting_for}"] if waiting_for else []
