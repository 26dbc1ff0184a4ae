import json
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schemas.errors import Refused, Unreadable
from schemas.formats import CacheDecoder
from schemas.formats.checks import normalise
from schemas.messages import CacheMessage, DeadLetter, RetryMessage
from schemas.single_object import CACHE_MESSAGE, DEAD_LETTER, RETRY_MESSAGE, Codec
from tests.support.samples import (
    DECODER,
    TYPES,
    avro_body,
    avro_long,
    confluent,
    messages,
    reason,
    record,
    single_object,
    writer_schema,
)

FIELDS = {"type": "track", "op": "update", "ids": ["1", "é"], "versions": [7, None], "committed": True}
OLDER = writer_schema(without=["versions", "committed"])
NEWER = writer_schema(extra=[{"name": "weights", "type": {"type": "array", "items": "double"}}])
HEAD = CACHE_MESSAGE.header + b"\x0atrack\x04"


def with_registry(schema):
    return CacheDecoder(TYPES, lambda schema_id: json.dumps(schema))


def test_both_framings_read_what_the_reference_library_writes():
    schema = writer_schema()
    assert messages(single_object(schema, FIELDS)) == [CacheMessage(**FIELDS)]
    framed = confluent(7, avro_body(schema, FIELDS))
    assert messages(framed, decoder=with_registry(schema)) == [CacheMessage(**FIELDS)]
    assert "kafka.schema_registry_url" in reason(framed)


@pytest.mark.parametrize(
    ("schema", "fields", "expected"),
    [
        (OLDER, {"type": "track", "op": "delete", "ids": ["1"]}, CacheMessage("track", "delete", ["1"])),
        (NEWER, {**FIELDS, "weights": [0.5]}, CacheMessage(**FIELDS)),
        (
            writer_schema(
                without=["op"],
                extra=[{"name": "op", "type": {"type": "enum", "name": "Op", "symbols": ["merge"]}}],
            ),
            {**FIELDS, "op": "merge"},
            CacheMessage(**{**FIELDS, "op": "refresh"}),
        ),
    ],
    ids=["older", "newer", "a new op"],
)
def test_another_writer_schema_is_resolved(schema, fields, expected, tmp_path):
    assert messages(confluent(1, avro_body(schema, fields)), decoder=with_registry(schema)) == [expected]

    value = single_object(schema, fields)
    assert "kafka.schema_dir" in reason(value)
    (tmp_path / "other.avsc").write_text(json.dumps(schema))
    assert messages(value, decoder=CacheDecoder(TYPES, None, tmp_path)) == [expected]


@pytest.mark.parametrize("frame", [confluent(7, b""), b"\1" + bytes(range(16))], ids=["number", "guid"])
def test_the_frame_may_be_in_a_header(frame):
    # With the op first, this body starts with a zero, as a frame does.
    schema = writer_schema()
    schema["fields"].insert(0, schema["fields"].pop(1))
    fields, decoder = {**FIELDS, "op": "refresh"}, with_registry(schema)
    body, headers = avro_body(schema, fields), [("__key_schema_id", frame), ("__value_schema_id", frame)]
    assert messages(body, b"\x02k", decoder, headers=headers) == [CacheMessage(**fields)]
    assert messages(frame + body, decoder=decoder, headers=headers) == [CacheMessage(**fields)]
    assert "kafka.schema_registry_url" in reason(body, headers=headers)


@pytest.mark.parametrize("frame", [confluent(7, b""), b"7", b"", None])
def test_json_needs_no_registry_whatever_its_header_says(frame):
    found = messages({"type": "track", "id": 1}, headers=[("__value_schema_id", frame)])
    assert found == [CacheMessage("track", "refresh", ["1"])]


def test_a_header_whose_name_is_not_utf8_stops_nothing():
    # confluent-kafka cannot write such a name. It raises this for one that another client wrote.
    damaged = Mock(wraps=record({"type": "track", "id": 1}), **{"headers.side_effect": SystemError})
    assert DECODER.decode_all([damaged]).messages == [CacheMessage("track", "refresh", ["1"])]
    damaged.set_headers.assert_called_once_with([])


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ({"type": "long", "logicalType": "timestamp-millis"}, avro_long(2**63 - 1)),
        ({"type": "long", "logicalType": "local-timestamp-micros"}, avro_long(-(2**63))),
        ({"type": "long", "logicalType": "time-micros"}, avro_long(-1)),
        (["null", {"type": "int", "logicalType": "date"}], b"\2" + avro_long(2**31 - 1)),
        ({"type": "array", "items": {"type": "string", "logicalType": "uuid"}}, b"\2\2x\0"),
        ({"type": "bytes", "logicalType": "decimal", "precision": 2, "scale": 1}, b"\0"),
        ("string", b"\2\xff"),
    ],
    ids=["timestamp", "local timestamp", "time", "date", "uuid", "decimal", "not UTF-8"],
)
def test_a_field_that_we_ignore_may_hold_anything(kind, body):
    decoder = with_registry(writer_schema(extra=[{"name": "other", "type": kind}]))
    value = confluent(1, avro_body(writer_schema(), FIELDS) + body)
    assert messages(value, decoder=decoder) == [CacheMessage(**FIELDS)]
    assert "damaged" in reason(value.replace("é".encode(), b"\xff\xff"), decoder=decoder)


def test_a_logical_type_on_one_of_our_fields_is_read_as_its_plain_value():
    ids = {"name": "ids", "type": {"type": "array", "items": {"type": "string", "logicalType": "uuid"}}}
    schema = writer_schema()
    schema["fields"][2] = ids
    value = confluent(1, avro_body(writer_schema(), FIELDS))
    assert messages(value, decoder=with_registry(schema)) == [CacheMessage(**FIELDS)]


def test_a_release_reads_the_retry_records_of_the_one_before(tmp_path):
    schema = RETRY_MESSAGE.reference.to_json()
    earlier = {**schema, "fields": [field for field in schema["fields"] if field["name"] != "reason"]}
    (tmp_path / "1.avsc").write_text(json.dumps(earlier))
    fields = {"replica": "a", "partition": 1, "type": "t", "ids": [], "round": 1, "parked_at": 2, "due_at": 3}
    codec = Codec("retry_message", RetryMessage, tmp_path)
    assert codec.decode(single_object(earlier, fields)) == RetryMessage(**fields, reason="")


@pytest.mark.parametrize(
    ("schema", "named"),
    [
        (writer_schema(without=["type"]), "not compatible"),
        (writer_schema(without=["ids"], extra=[{"name": "ids", "type": "long"}]), "type_mismatch"),
        (writer_schema(extra=[{"name": "next", "type": ["null", "CacheMessage"]}]), "recursive"),
        (writer_schema(extra=[{"name": "x", "type": {"type": "array", "items": "null"}}]), "no bytes"),
        ({"type": "object"}, "not an Avro schema"),
    ],
)
def test_a_schema_that_cannot_be_used_is_named(schema, named, tmp_path):
    assert named in reason(confluent(1, b"\0"), decoder=with_registry(schema))
    (tmp_path / "bad.avsc").write_text(json.dumps(schema))
    with pytest.raises(Refused, match=rf"bad\.avsc.*{named}"):
        CacheDecoder(TYPES, None, tmp_path)


def test_a_missing_schema_folder_is_refused(tmp_path):
    with pytest.raises(Refused, match="nowhere"):
        CacheDecoder(TYPES, None, tmp_path / "nowhere")


@pytest.mark.parametrize(
    "value",
    [
        HEAD,
        HEAD + avro_long(2**62),
        HEAD + avro_long(-(2**62)) + avro_long(2**62),
        HEAD + b"\x02" + avro_long(2**62) + b"1\0\0\0",
        HEAD + b"\x02" + avro_long(-5) + b"1\0\0\0",
        HEAD + b"\x02\x021\0" + avro_long(2**62) + b"\0\0",
        HEAD + b"\x02\x021\0\0\0 and more",
        HEAD + b"\xff" * 900_000,
    ],
    ids=lambda value: value[len(HEAD) :][:14].hex(),
)
def test_a_body_that_lies_about_its_size_is_rejected(value):
    assert "damaged" in reason(value)


def test_a_false_count_in_a_field_that_we_skip_is_rejected():
    body = avro_body(writer_schema(), FIELDS) + avro_long(2**62)
    assert "damaged" in reason(confluent(1, body), decoder=with_registry(NEWER))


def test_a_dead_letter_is_not_a_cache_message():
    assert "fingerprint" in reason(DEAD_LETTER.encode(DeadLetter("a", "b", 1, 2)))


@st.composite
def encoded_and_perhaps_damaged(draw):
    text = st.text("01a ", max_size=3) | st.text("a\0\2é", max_size=2) | st.text("ab", min_size=15)
    ids = draw(st.lists(text, min_size=1, max_size=1) | st.lists(text, max_size=4))
    count = draw(st.sampled_from([0, len(ids)]))
    versions = draw(st.lists(st.none() | st.integers(-(2**63), 2**63 - 1), min_size=count, max_size=count))
    name = draw(st.sampled_from(["track", "track", "playlist_track"]))
    op = draw(st.sampled_from(["refresh", "delete", "resync"]))
    value = bytearray(CACHE_MESSAGE.encode(CacheMessage(name, op, ids, versions, draw(st.booleans()))))
    if draw(st.booleans()):
        value[draw(st.integers(len(HEAD) - 1, len(value) - 1))] = draw(st.integers(0, 9) | st.integers(0, 255))
    return bytes(value)


@settings(derandomize=True, max_examples=1000, deadline=None)
@given(encoded_and_perhaps_damaged())
def test_the_shortcut_agrees_with_fastavro(value):
    try:
        expected = [normalise(CACHE_MESSAGE.decode(value), TYPES)]
    except Unreadable:
        expected = []
    if (groups := DECODER.decode_singles([record(value)])) is not None:
        [quick], [slow] = groups, expected
        assert (quick.type, quick.op, quick.ids, quick.committed) == (slow.type, slow.op, slow.ids, slow.committed)
        assert quick.versions == (slow.versions or [None])
