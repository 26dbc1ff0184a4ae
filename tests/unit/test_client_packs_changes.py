import datetime
import enum
import random
from collections import defaultdict
from decimal import Decimal
from uuid import UUID

import pytest
from confluent_kafka import murmur2

from restock_client import Publisher
from restock_client._changes import Run, changes_in, id_text
from restock_client._packing import pack
from tests.integration.client.wire import changes_of


class Colour(str, enum.Enum):  # noqa: UP042 - the older form, whose str() is not its value
    RED = "red"


@pytest.mark.parametrize(
    ("key", "text"),
    [
        (-42, "-42"),
        (" a/b ", " a/b "),
        (Colour.RED, "red"),
        (UUID("A0EEBC999C0B4EF8BB6D6BB9BD380A11"), "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
        (datetime.date(2024, 2, 29), "2024-02-29"),
        (datetime.datetime(2024, 2, 29, 1, 2, 3, 4, datetime.UTC), "2024-02-29T01:02:03.000004+00:00"),
        (datetime.time(1, 2), "01:02:00"),
        (Decimal("1.50"), "1.50"),
        (Decimal("1E+3"), "1000"),
        (b"\xff\xfe", "//4="),
        ((7,), "7"),
        ((7, True), '["7","true"]'),
        ((1, 3402), '["1","3402"]'),
        (['é"', b"\0"], '["é\\"","AA=="]'),
    ],
)
def test_a_key_becomes_text(key, text):
    assert id_text(key) == text


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda p: p.publish("Track", 1), "not a type name"),
        (lambda p: p.resync("t" * 49), "not a type name"),
        (lambda p: p.publish("track", 1, "upsert"), "Use one of"),
        (lambda p: p.publish("track", None), "flush the object"),
        (lambda p: p.publish("track", 1.5), "cannot be a float"),
        (lambda p: p.publish("track", ()), "no parts"),
        (lambda p: p.publish("track", (1, (2, 3))), "flat tuple"),
        (lambda p: p.publish("track", "x" * 513), "limit is 512"),
        (lambda p: p.publish("track", "\ud800"), "surrogate"),
        (lambda p: p.publish("track", Decimal("1E+999999999")), "must be finite and fit"),
        (lambda p: p.publish("track", 1, version=2**63), "64-bit"),
        (lambda p: p.publish("track", 1, version="7"), "not str"),
        (lambda p: p.publish("track", 1, committed="no"), "True or False"),
        (lambda p: p.publish_many("track", "123"), "call publish"),
        (lambda p: p.publish_many("track", [1, None]), "is None"),
        (lambda p: p.publish_many("track", [1, 2], versions=[1]), "one for each id"),
    ],
)
def test_a_bad_call_is_refused_in_the_caller_and_queues_nothing(closed_port, call, words):
    with Publisher(f"127.0.0.1:{closed_port}") as publisher:
        with pytest.raises((TypeError, ValueError), match=words):
            call(publisher)
        assert publisher.stats().published == 0


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"message_size": 10_001}, "message_size"),
        ({"queue_size": 0}, "queue_size"),
        ({"on_full": "drop"}, "on_full"),
        ({"prefix": "a b"}, "prefix"),
        ({"kafka": {"sasl.pasword": "hunter2"}}, "sasl.pasword"),
        ({"kafka": {"acks": 0}}, "acks"),
        ({"kafka": {"message.timeout.ms": 5}}, "Use timeout_ms"),
    ],
)
def test_a_bad_setting_is_refused_by_name(closed_port, settings, words):
    with pytest.raises(ValueError, match=words) as refusal:
        Publisher(f"127.0.0.1:{closed_port}", **settings)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("seed", range(10))
def test_no_change_overtakes_an_earlier_one_to_its_object(seed):
    def histories(changes):
        by_object = defaultdict(list)
        for change in changes:
            by_object[change.type, change.id].append(tuple(change))
        return by_object

    choose = random.Random(seed).choice
    runs = [
        Run(choose("ab"), choose(["create", "delete"]), choose([True, False]), [choose("123456é")], [version])
        for version in range(300)
    ]
    messages = pack(runs, 3, max_ids=choose([2, 5, 200]))

    sent = []
    for message in messages:
        changes = changes_of(message.encode())
        keys = [f"{change.type}:{change.id}".encode() for change in changes]
        assert message.key == keys[0]
        assert {murmur2(key, 3) for key in keys} == {message.partition}
        sent += changes
    assert histories(sent) == histories(changes_in(runs))


def test_interleaved_kinds_still_share_messages():
    runs = [Run("track", ("create", "delete")[id % 2], False, [str(id)], [None]) for id in range(400)]
    assert [len(message.run.ids) for message in pack(runs, 1, 200)] == [200, 200]
