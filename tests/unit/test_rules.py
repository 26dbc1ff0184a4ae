"""The pure rules: settling, merging, windows, rounds and letters."""

from functools import reduce

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.rules.letters import MAX_KEPT_BYTES, record_letter, retry_records
from agents.rules.merge import merge
from agents.rules.retry import RetryPolicy, after_load, repair
from agents.rules.settle import LoadSummary, are_all_present, is_shown
from agents.rules.window import Window
from schemas.groups import as_groups
from schemas.limits import MAX_ID_CHARS, MAX_REASON_CHARS, MAX_RECORD_BYTES
from schemas.messages import BatchMessage, CacheMessage, Origin
from schemas.single_object import BATCH_MESSAGE, DEAD_LETTER, RETRY_MESSAGE
from schemas.waiting import ExpectedChange, Waiting

DEFAULTS = RetryPolicy(loads=200, load_interval_ms=100, rounds=10, round_interval_ms=60_000)
CREATE = Waiting("item", "1", ExpectedChange("create"), "looking", 0, 0, 0)
versions = st.none() | st.integers(1, 3)
seeded = settings(derandomize=True, database=None, deadline=None)


@pytest.mark.parametrize(
    ("op", "version", "shown_by"),
    [
        ("create", None, {1, 2, 3}),
        ("update", 2, {2, 3}),
        ("delete", None, {"absent"}),
        ("delete", 2, {"absent", 3}),
        ("refresh", 2, {"absent", 1, 2, 3}),
    ],
)
def test_which_loads_settle_a_change(op, version, shown_by):
    loads = {"absent": {}, 1: {"a": 1}, 2: {"a": 2}, 3: {"a": 3}}
    assert {name for name, present in loads.items() if is_shown(op, version, False, "a", present)} == shown_by
    assert all(is_shown(op, version, True, "a", present) for present in loads.values())


@seeded
@given(st.dictionaries(st.sampled_from("abc"), versions), st.dictionaries(st.sampled_from("abc"), versions))
def test_the_quick_proof_never_claims_more_than_the_rule(asked, present):
    shown = all(is_shown("update", version, False, id_, present) for id_, version in asked.items())
    assert are_all_present(list(asked), list(asked.values()), present) <= shown


@pytest.mark.parametrize(
    ("old", "new", "merged"),
    [
        (ExpectedChange("update", 3), ExpectedChange("update", 2), ExpectedChange("update", 3)),
        (ExpectedChange("create", 1), ExpectedChange("update", 2), ExpectedChange("update", 2)),
        (ExpectedChange("update", 3), ExpectedChange("update"), ExpectedChange("update", 3)),
        (ExpectedChange("update", 3), ExpectedChange("update", 4, committed=True), ExpectedChange("update", 3)),
        (ExpectedChange("delete"), ExpectedChange("refresh"), ExpectedChange("delete")),
        (ExpectedChange("delete", 2), ExpectedChange("delete"), ExpectedChange("delete")),
        (ExpectedChange("delete", 2), ExpectedChange("create", 1), ExpectedChange("create", 1, watch=True)),
        (
            ExpectedChange("delete", committed=True),
            ExpectedChange("create", 1),
            ExpectedChange("create", 1, watch=True),
        ),
        (ExpectedChange("create", committed=True), ExpectedChange("delete", 1), ExpectedChange("delete", 1)),
        (ExpectedChange("update", 6), ExpectedChange("create", 1, watch=True), ExpectedChange("create", 1, watch=True)),
        (
            ExpectedChange("create", 1),
            ExpectedChange("delete", committed=True),
            ExpectedChange("delete", committed=True, watch=True),
        ),
    ],
)
def test_two_changes_to_one_object_merge(old, new, merged):
    assert merge(old, new) == merged


def window_of(*reads):
    window, offset = Window(), 0
    for messages in reads:
        window.add(as_groups(messages, range(offset, offset + len(messages))), now=offset)
        offset += len(messages)
    return window


def changes_in(batch):
    for group in batch:
        for id_, version, offset in zip(
            group.ids, group.versions or [None] * len(group.ids), group.offsets, strict=True
        ):
            yield id_, ExpectedChange(group.op, version, group.committed, group.watch, offset)


messages = st.builds(
    lambda op, ids, committed: CacheMessage("item", op, list(ids), list(ids.values()), committed),
    st.sampled_from(["create", "update", "delete", "refresh"]),
    st.dictionaries(st.sampled_from("abc"), versions, min_size=1),
    st.booleans(),
)


@seeded
@given(st.lists(st.lists(messages, max_size=4), max_size=3), st.integers(1, 3))
def test_a_window_gives_what_merging_each_change_in_turn_gives(reads, max_size):
    by_object = {}
    for offset, one in enumerate(message for read in reads for message in read):
        for id_, version in zip(one.ids, one.versions, strict=True):
            version = None if one.committed or one.op == "refresh" else version
            by_object.setdefault(id_, []).append(ExpectedChange(one.op, version, one.committed, offset=offset))

    placed = window_of(*reads).batches(lambda _, ids: [int(id_ == "c") for id_ in ids], max_size)

    found = []
    for partition, batches in placed.items():
        for changes in (list(changes_in(batch)) for batch in batches):
            assert 0 < len(changes) <= max_size
            assert all((id_ == "c") == partition for id_, _ in changes)
            found += changes
    assert sorted(found, key=lambda one: one[0]) == [(id_, reduce(merge, by_object[id_])) for id_ in sorted(by_object)]


def test_a_window_closes_after_its_first_change_or_when_it_has_enough_objects():
    assert Window().closes_at(400, 3) is None
    update = CacheMessage("item", "update", ["1", "2"])
    assert window_of([update], [update], [update]).closes_at(400, 3) == 400
    assert window_of([update], [CacheMessage("item", "delete", ["3"])]).closes_at(400, 3) == 0


def test_the_longest_ids_make_batches_and_retry_records_that_fit_a_topic():
    ids = [f"{number:\N{PILE OF POO}>{MAX_ID_CHARS}}" for number in range(1000)]
    batches = window_of([CacheMessage("item", "update", ids)]).batches(lambda _, ids: [0] * len(ids), 1000)[0]
    records = [BATCH_MESSAGE.encode(BatchMessage("id", 0, 1, "topic", "id", 0, 0, groups)) for groups in batches]
    assert sum(BATCH_MESSAGE.decode(record).size for record in records) == 1000

    parked = [Waiting("item", id_, ExpectedChange("create"), "parked", 0, 0, 0) for id_ in ids]
    retries = [record.value for record in retry_records("default", 0, parked, 0, 1000)]
    assert [id_ for record in retries for id_ in RETRY_MESSAGE.decode(record).ids] == ids
    assert max(map(len, records + retries)) < MAX_RECORD_BYTES


def life_of(one, summary):
    """The change after each load, until it has no load to come."""
    life = [one]
    while life[-1] and life[-1].due_at is not None:
        life.append(after_load(life[-1], summary, life[-1].due_at, DEFAULTS))
    return life[1:]


def test_a_row_that_never_appears_gets_200_loads_in_each_of_11_rounds():
    life = life_of(CREATE, LoadSummary())
    assert [one.state for one in life] == (["looking"] * 199 + ["parked"]) * 10 + ["looking"] * 199 + ["dead"]
    assert life[0].due_at == 100
    assert "never appeared" in life[-1].reason


def test_a_failing_object_gets_one_load_a_round_and_keeps_a_short_reason():
    summary = LoadSummary()
    summary.failed["1"] = f"first {'x' * 200_000} last"
    life = life_of(CREATE, summary)
    assert [one.state for one in life] == ["parked"] * 10 + ["dead"]
    assert len(life[-1].reason) <= MAX_REASON_CHARS
    assert life[-1].reason.split()[::4] == ["first", "last"]


def test_a_paused_type_spends_no_attempts():
    summary, one = LoadSummary(), CREATE
    summary.paused = "the table is gone"
    while one.due_at < 2 * DEFAULTS.total_ms:
        one = after_load(one, summary, one.due_at, DEFAULTS)
    assert (one.state, one.looks, one.round, one.attempts) == ("looking", 0, 0, 0)


def test_a_watch_is_looked_at_ever_more_rarely_and_ends_without_a_letter():
    *life, end = life_of(
        Waiting("item", "1", ExpectedChange(), "looking", 0, 0, 0, watch_until=DEFAULTS.total_ms), LoadSummary()
    )
    assert end is None
    assert [one.due_at for one in life[:4]] == [100, 300, 700, 1500]
    assert life[-1].due_at == DEFAULTS.total_ms
    assert len(life) < 25


def test_a_repair_scans_again_once_open_transactions_have_had_their_time():
    first, second = repair("item", "a gap", 5, DEFAULTS)
    assert first.due_at == 5
    assert 0 <= second.due_at - (5 + DEFAULTS.total_ms) < DEFAULTS.round_interval_ms
    assert repair("item", "a gap", 5, DEFAULTS, committed=True) == [first]


def test_the_letter_of_a_huge_record_fits_a_topic_and_is_the_same_when_read_twice():
    origin, huge = Origin("topic", 0, 7), b"\xff" * 2_000_000
    first, again = (record_letter("topic-id", origin, huge, huge, "why " * 100_000, now) for now in (1, 2))
    assert first.letter_id == again.letter_id
    assert (first.truncated, first.record_value) == (True, huge[:MAX_KEPT_BYTES])
    assert len(DEAD_LETTER.encode(first)) < MAX_RECORD_BYTES
