"""Today's code takes over what a release left unfinished; tests/releases/story.py says what that is."""

import json

import pytest

from tests.releases import names, snapshot
from tests.support.waiting import eventually


class Upgrade:
    def __init__(self, folder, system, replica):
        self.system, self.replica = system, replica
        expected = json.loads((folder / "expected.json").read_text().replace("<prefix>", system.prefix))
        self.letters, self.final = expected["letters"], expected["objects"]
        self.held_back = {until: f"invoice/{id_}" for until, id_ in expected["held_back"].items()}
        self.first, self.first_written = self.objects(), self.written()

    def objects(self, replica=None):
        replica = replica or self.replica
        return {
            f"{name}/{id_}": one for name in replica.settings["types"] for id_, one in replica.objects(name).items()
        }

    def written(self):
        rows = self.replica.store("SELECT type, id, applied_at FROM restock_objects")
        return {f"{name}/{id_}": applied_at for name, id_, applied_at in rows}

    def reaches(self, *lifted):
        """The replica becomes what the release itself made of it, but for the objects that are still held back."""
        for until in lifted:
            del self.held_back[until]
        expected = self.final | {key: self.first[key] for key in self.held_back.values()}

        def differing():
            found = self.objects()
            return sorted(key for key in found | expected if found.get(key) != expected.get(key))

        eventually(lambda: not differing(), describe=lambda: f"{differing()} differ.\n{self.replica.logs()}")

    def open_letters(self, *options):
        return {letter["letter_id"]: letter for letter in self.replica.json("dlq", "list", *options)}

    def letter_of(self, until):
        [letter] = [one for one in self.letters if f"{one['type']}/{one['id']}" == self.held_back[until]]
        return letter["letter_id"]


@pytest.mark.parametrize("dialect", snapshot.DIALECTS)
def test_what_a_release_stored_opens_whole_and_its_work_is_finished(release, restore, new_database, dialect):
    upgrade = Upgrade(release / dialect, *restore(dialect))
    columns = names.recorded(release / dialect / "columns.txt")

    letters_are_listed_as_they_were(upgrade)
    worker = upgrade.replica.start()
    upgrade.reaches()
    live_settings_hold(worker)
    the_retry_record_starts_its_round(upgrade)
    letters_are_replayed_and_discarded(upgrade)
    nothing_else_was_written(upgrade)
    the_second_scan_is_still_ordered(upgrade)
    views_and_indexes_answer(upgrade, worker, columns)
    a_new_replica_is_the_same(upgrade, new_database(dialect), columns)
    old_triggers_announce_until_they_are_replaced(upgrade)


def letters_are_listed_as_they_were(upgrade):
    listed = upgrade.open_letters()
    assert len(listed) == len(upgrade.letters)
    for letter in upgrade.letters:
        # A restored system's times are moved.
        unmoved = {field: value for field, value in letter.items() if field != "at"}
        assert unmoved.items() <= listed[letter["letter_id"]].items()


def live_settings_hold(worker):
    eventually(lambda: 'restock_workers_max{queue="batches"} 3.0' in worker.http("/metrics")[1])


def the_retry_record_starts_its_round(upgrade):
    """The store's own time for that round is most of an hour away."""
    upgrade.replica.run("config", "set", "retry.interval_ms", 1000)
    upgrade.reaches("round")
    upgrade.replica.run("wait", "--timeout=60")
    # On SQLite, sent rows stay until the source has been quiet for some seconds.
    upgrade.replica.until(lambda: not upgrade.system.source("SELECT * FROM restock_outbox"))


def letters_are_replayed_and_discarded(upgrade):
    replica = upgrade.replica
    # The topic also gets the letter that the store owed it.
    replica.until(
        lambda: upgrade.open_letters("--all-replicas").keys() == {one["letter_id"] for one in upgrade.letters}
    )

    replica.run("dlq", "replay", upgrade.letter_of("replay"))
    upgrade.reaches("replay")
    replica.run("dlq", "replay", "--kind=records")
    upgrade.reaches("record_replay")
    replica.until(lambda: [one["attempts"] for one in upgrade.open_letters("--kind=records").values()] == [2])
    assert upgrade.letter_of("discard") in upgrade.open_letters()
    replica.run("dlq", "discard", "--all")
    replica.until(lambda: not upgrade.open_letters() and not upgrade.open_letters("--all-replicas"))


def nothing_else_was_written(upgrade):
    """A refill or a repair would have mended the objects that are held back, and so have hidden any loss."""
    upgrade.replica.run("wait", "--timeout=60")
    upgrade.reaches()
    unchanged = [key for key, document in upgrade.objects().items() if document == upgrade.first.get(key)]
    written = upgrade.written()
    assert unchanged
    assert [key for key in unchanged if written[key] != upgrade.first_written[key]] == []


def the_second_scan_is_still_ordered(upgrade):
    """It is hours away, and no command brings it forward."""
    upgrade.replica.store("UPDATE restock_scans SET due_at = 0")
    upgrade.reaches("scan", "discard")


def views_and_indexes_answer(upgrade, worker, columns):
    assert names.broken(columns, names.columns(upgrade.replica.store)) == []
    expected = sorted(str(one["id"]) for one in upgrade.replica.objects("invoice").values() if one["customer"] == 2)
    in_view = upgrade.replica.store("SELECT restock_id FROM replica_invoice WHERE customer = 2")
    assert sorted(id_ for (id_,) in in_view) == expected != []
    assert [one["id"] for one in json.loads(worker.http("/objects/invoice?customer=2")[1])["objects"]] == expected


def a_new_replica_is_the_same(upgrade, store_url, columns):
    """The restored views and documents are the release's own work. These are today's."""
    new = upgrade.system.replica("new", store_url, types=upgrade.replica.settings["types"])
    worker = new.start("applier")
    assert upgrade.objects(new) == upgrade.final
    assert names.broken(columns, names.columns(new.store)) == []
    worker.kill()


def old_triggers_announce_until_they_are_replaced(upgrade):
    replica = upgrade.replica

    def write(name):
        upgrade.system.source("UPDATE customer SET name = :name WHERE id = 2", {"name": name})
        replica.until(lambda: replica.objects("customer")["2"]["name"] == name)

    write("by the old triggers")
    assert "capture_incomplete" not in [one["cause"] for one in replica.json("status", code=None)["findings"]]
    replica.run("capture", "install")
    write("by today's triggers")
