import pytest

from schemas.formats import CacheDecoder, KnownType
from schemas.limits import MAX_RECORD_BYTES
from tests.support.samples import event, event_in_envelope, key_in_envelope, messages, reason

KEY = {"TrackId": 5}


def changes(value, key=KEY, **options):
    found = messages(value, key, **options)
    assert all(message.committed for message in found)
    return [(message.type, message.op, *message.ids, *message.versions) for message in found]


@pytest.mark.parametrize("envelope", [False, True])
@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (event("r", "Track", after={**KEY, "revision": 1}), ("refresh", "5", 1)),
        (event("c", "Track", after={**KEY, "revision": None}), ("create", "5")),
        (
            event("u", "Track", after={**KEY, "type": "x", "a": "__debezium_unavailable_value"}),
            ("update", "5"),
        ),
        (event("d", "Track"), ("delete", "5")),
        (event("t", "Track"), ("resync",)),
    ],
)
def test_each_operation_is_a_committed_change(sent, expected, envelope):
    key = key_in_envelope("shop.public.Track", KEY, type="int32") if envelope else KEY
    assert changes(event_in_envelope(sent) if envelope else sent, key) == [("track", *expected)]


def test_an_event_larger_than_our_own_limit_is_read():
    row = {**KEY, "lyrics": "la" * MAX_RECORD_BYTES}
    assert changes(event("c", "Track", after=row)) == [("track", "create", "5")]


def test_a_composite_key_follows_the_settings_order():
    found = changes(event("d", "PlaylistTrack"), {"TrackId": 2, "PlaylistId": 1})
    assert found == [("playlist_track", "delete", '["1","2"]')]


def test_a_change_to_a_key_that_is_not_the_primary_one_deletes_the_old_object():
    sent = event("u", "account", {"id": 1, "email": "old"}, {"id": 1, "email": "new"}, schema="crm")
    assert changes(sent, {"id": 1}) == [("account", "delete", "old"), ("account", "update", "new")]


def test_a_child_that_moves_refreshes_both_parents():
    sent = event("u", "InvoiceLine", {"Id": 9, "InvoiceId": 1}, {"Id": 9, "InvoiceId": 2})
    assert changes(sent, {"Id": 9}) == [("invoice", "refresh", "1"), ("invoice", "refresh", "2")]
    assert changes(event("c", "InvoiceLine", after={"Id": 9, "InvoiceId": None}), {"Id": 9}) == []


@pytest.mark.parametrize("filler", [None, 0, "", "1970-01-01Z", 77, "__debezium_unavailable_value"])
def test_a_deleted_child_whose_parent_was_not_logged_resyncs_the_parents(filler):
    sent = event("d", "InvoiceLine", {"Id": 9, "InvoiceId": filler})
    column = {"field": "InvoiceId", "default": 77}
    assert changes(event_in_envelope(sent, column), {"Id": 9}) == [("invoice", "resync")]


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("io.debezium.data.Uuid", "c4ca4238-a0b9-2382-0dcc-509a6f75849b", None),
        ("org.apache.kafka.connect.data.Decimal", "/2o=", "-1.50"),
        ("org.apache.kafka.connect.data.Decimal", 1.25, "1.25"),
        (None, {"scale": 2, "value": "fQ=="}, "1.25"),
        ("io.debezium.time.Date", -1, "1969-12-31"),
        ("io.debezium.time.IsoDate", "2024-01-01Z", "2024-01-01"),
        ("io.debezium.time.Timestamp", 1_000, "1970-01-01T00:00:01"),
        ("io.debezium.time.MicroTimestamp", 1_704_067_201_250_000, "2024-01-01T00:00:01.250000"),
        ("io.debezium.time.NanoTime", 3_600 * 10**9, "01:00:00"),
        (None, True, "true"),
    ],
)
def test_debeziums_encodings_of_a_key_are_undone(name, value, expected):
    key = key_in_envelope("shop.public.Track", {"id": value}, name=name, parameters={"scale": "2"})
    assert changes(event("d", "Track"), key) == [("track", "delete", expected or value)]


def test_a_tombstone_that_outlived_its_delete_event_still_refreshes_the_object():
    refresh = [("track", "refresh", "5")]
    assert changes(None, topic="shop.public.Track") == refresh
    assert changes(None, key_in_envelope("shop.public.Track", KEY), topic="routed") == refresh
    assert changes({"schema": None, "payload": None}, key_in_envelope("shop.public.Track", KEY)) == refresh
    assert changes(None, topic="shop.public.other") == []
    assert changes(None, b"\xff", topic="shop.public.Track") == []
    assert changes(None, {"Id": 9}, topic="shop.public.InvoiceLine") == []


@pytest.mark.parametrize(
    "sent",
    [
        {"ts_ms": 1},
        {"status": "BEGIN", "id": "7:1", "event_count": None, "data_collections": None, "ts_ms": 1},
        {"source": {"db": "shop"}, "databaseName": "shop", "ddl": "DROP TABLE x", "tableChanges": []},
        {"op": "m", "source": {"table": ""}, "message": {"prefix": "a", "content": "Yg=="}},
    ],
    ids=["heartbeat", "transaction", "schema change", "logical message"],
)
def test_records_that_announce_nothing_are_skipped(sent):
    assert changes(sent) == changes(event_in_envelope(sent)) == []


def test_tables_are_matched_by_schema_and_may_feed_several_types():
    decoder = CacheDecoder({"anywhere": KnownType("t"), "ours": KnownType("t", "shop", ("TrackId",))})
    mysql = event("d", "t", schema=None)
    assert changes(mysql, decoder=decoder) == [("anywhere", "delete", "5"), ("ours", "delete", "5")]
    assert changes(event("d", "t"), decoder=decoder) == [("anywhere", "delete", "5")]


@pytest.mark.parametrize(
    ("sent", "key", "named"),
    [
        (event("c", "album", after=KEY), KEY, "unknown type: no type reads the table 'public.album'"),
        (event("c", "account", after=KEY), KEY, "'public.account'"),
        (event("c", "account", after=KEY, schema="crm"), KEY, "(email)"),
        (event("c", "Track", after=KEY), b"Struct{TrackId=5}", "types.track.key"),
        (event("x", "Track"), KEY, "its op is 'x'"),
        (event("c", "Track", after="a document"), KEY, "damaged"),
        (event("d", "Track"), {"id": [1]}, "key column 'id'"),
        (event("d", "Track"), {"id": {"scale": 10**9, "value": "AQ=="}}, "key column 'id'"),
        (event("d", "Track"), {"id": "a\0"}, "NUL"),
        (b'{"op":"c","source":{},"after":{"a":%s}}' % (b"[" * 300_000), KEY, "nested"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_event_that_names_no_object_of_ours_is_rejected_with_its_cause(sent, key, named):
    assert named in reason(sent, key)
