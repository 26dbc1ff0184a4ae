"""A change from a database's log is settled only by a load that includes its commit."""

import pytest
from confluent_kafka import Message

from agents.rules.window import Window
from schemas.batch_records import batch_headers, read_batch
from schemas.commits import MAX_COMMITS, UNNAMED, logged_by, of_transaction
from schemas.errors import Unreadable
from schemas.groups import as_groups
from schemas.limits import MAX_ID_CHARS, MAX_RECORD_BYTES
from schemas.messages import BatchMessage, CacheMessage
from schemas.single_object import BATCH_MESSAGE
from tests.support.samples import DECODER, as_bytes, event, messages
from tests.unit.world import World

FIRST, SECOND = of_transaction(1001), of_transaction(1002)


@pytest.fixture
def world(world_store):
    return World(world_store)


def log(world, id_, commit, op="update"):
    world.announce(id_, op, committed=True, commit=commit)


def states(world):
    return {one.id: one.state for one in world.store.waiting.of("item", ["1", "2"])}


@pytest.mark.parametrize(
    ("op", "position", "expected"),
    [
        ("u", {"txId": 7}, "xid:7"),
        ("t", {"txId": 3 * 2**32 + 7}, "xid:7"),
        ("d", {"txId": None}, UNNAMED),
        ("d", {"txId": "0a001b00"}, UNNAMED),
        ("c", {"txId": 7, "connector": "other"}, UNNAMED),
        ("r", {"txId": 7}, None),
    ],
)
def test_an_event_names_its_commit(op, position, expected):
    [message] = messages(event(op, "Track", **position), {"id": 1})
    assert (message.commit or None) == expected


@pytest.mark.parametrize("delay_ms", [0, 50])
@pytest.mark.parametrize("one_window", [True, False])
def test_an_object_waits_for_each_of_its_commits_and_holds_up_no_other(world_store, one_window, delay_ms):
    world = World(world_store, delay_ms)
    world.source.invisible = {FIRST}
    log(world, "1", FIRST, "refresh")
    if not one_window:
        world.flow()
    for id_ in "12":
        world.source.commit(id_, 1)
        log(world, id_, SECOND)
    world.run(60)
    assert (states(world), world.different()) == ({"1": "looking"}, set())

    world.source.commit("1", 2)
    world.source.invisible = set()
    world.run(100)
    assert (states(world), world.different()) == ({}, set())


def test_a_commit_that_turns_visible_just_after_the_load_does_not_settle_it(world):
    load = world.source.loads

    def load_and_commit(*arguments):
        loaded, world.source.loads, world.source.invisible = list(load(*arguments)), load, set()
        world.source.commit("1", 1)
        return loaded

    world.source.loads, world.source.invisible = load_and_commit, {FIRST}
    log(world, "1", FIRST)
    world.run()
    assert world.different() == set()


def test_a_batch_that_is_sent_twice_still_waits_and_a_commit_that_never_shows_is_a_letter(world):
    world.source.invisible = {FIRST}
    log(world, "1", FIRST)
    world.batch()
    world.batches *= 2
    world.run()
    [letter] = world.open_letters.values()
    assert "(xid:1001) is in the log, but is not visible" in letter.reason

    world.source.invisible = set()
    world.announce("1", "refresh")
    world.run()
    assert world.lettered() == set()


@pytest.mark.parametrize(("bound_ms", "watched_ms"), [(500, 500), (None, 1400), (10**9, 1400)])
def test_with_nothing_to_compare_the_object_is_watched_for_as_long_as_the_source_says(world, bound_ms, watched_ms):
    world.source.unknown_for_ms = bound_ms
    log(world, "1", UNNAMED)
    world.run(watched_ms - 1)
    assert states(world) == {"1": "watched"}
    world.source.commit("1", 1)
    world.run(1)
    assert (states(world), world.different(), world.ever_lettered) == ({}, set(), set())


@pytest.mark.parametrize(
    ("age_ms", "bound_ms", "watched"), [(0, 500, True), (60_000, 500, True), (62_000, 500, False), (62_000, None, True)]
)
def test_an_event_from_a_backlog_has_had_its_time_and_needs_no_watch(world, age_ms, bound_ms, watched):
    sent_at = 1_800_000_000_000
    sent = Message(key=b'{"id":1}', value=as_bytes(event("u", "Track")), timestamp=(1, sent_at))
    [message] = DECODER.decode_all([sent]).messages
    assert message.commit == logged_by(sent_at) != UNNAMED

    world.now, world.source.unknown_for_ms = sent_at + age_ms, bound_ms
    log(world, "1", message.commit)
    world.flow()
    assert bool(states(world)) == watched


def test_an_object_is_watched_for_the_commits_that_it_has_no_room_for(world):
    world.source.invisible = {of_transaction(0)}
    for number in range(MAX_COMMITS + 1):
        log(world, "1", of_transaction(number))
    world.run(500)
    world.source.commit("1", 1)
    world.run()
    assert world.different() == set()


@pytest.mark.parametrize(("commit", "again"), [(FIRST, True), (UNNAMED, True), (SECOND, False)])
def test_a_resync_that_may_be_early_scans_again(world, commit, again):
    world.source.invisible = {FIRST}
    world.cache_messages.append(CacheMessage("item", "resync", committed=True, commit=commit))
    world.flow()
    [now], [ever] = (world.store.pending.due_scans(at) for at in (0, 10**9))
    assert (len(now.serials), len(ever.serials)) == (1, 1 + again)


def test_commits_travel_in_a_header_and_a_batch_still_fits_its_topic():
    ids = [f"{number:04}".ljust(MAX_ID_CHARS, "\1") for number in range(400)]
    commits = tuple(of_transaction(2**32 - 1 - number) for number in range(MAX_COMMITS))
    window = Window()
    window.add(as_groups([CacheMessage("item", "update", ids, [], True, one) for one in commits], range(8)), 0)
    carried = {}
    for groups in window.batches(lambda _, ids: [0] * len(ids), 1000)[0]:
        batch = BatchMessage("id", 0, 1, "topic", "id", 0, 0, groups)
        value, headers = BATCH_MESSAGE.encode(batch), list(batch_headers(batch).items())
        assert len(value) + len(headers[0][1]) < MAX_RECORD_BYTES
        carried |= read_batch(Message(value=value, headers=headers)).groups[0].commits
        assert read_batch(Message(value=value)).groups[0].ids == groups[0].ids
    assert carried == dict.fromkeys(ids, commits)
    with pytest.raises(Unreadable, match="damaged"):
        read_batch(Message(value=value, headers=[(headers[0][0], b"[]")]))
