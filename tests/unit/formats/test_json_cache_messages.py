import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schemas.errors import Unreadable
from schemas.limits import MAX_ID_CHARS, MAX_IDS_PER_MESSAGE, MAX_NESTING, MAX_REASON_CHARS, MAX_RECORD_BYTES
from schemas.messages import CacheMessage
from tests.support.samples import DECODER, messages, reason, record


def nested(depth):
    return b'{"type":"track","id":1,"x":%s%s}' % (b"[" * (depth - 1), b"]" * (depth - 1))


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ({"id": 42}, ("refresh", ["42"])),
        ({"id": "007", "op": "update", "version": 0}, ("update", ["007"], [0])),
        ({"id": 2**70, "op": None, "version": None}, ("refresh", [str(2**70)])),
        ({"id": [1, "é"], "op": "delete", "committed": True}, ("delete", ['["1","é"]'], [], True)),
        ({"id": [5]}, ("refresh", ["5"])),
        ({"ids": [1, "b"], "op": "create", "versions": [None, 3]}, ("create", ["1", "b"], [None, 3])),
        ({"op": "resync"}, ("resync",)),
        ({"op": "resync", "id": 1, "version": 2}, ("resync",)),
        ({"id": 1, "trace": {"from": ["a later producer"]}}, ("refresh", ["1"])),
    ],
)
def test_each_documented_form_is_normalised(sent, expected):
    assert messages({"type": "track", **sent}) == [CacheMessage("track", *expected)]


@pytest.mark.parametrize("spelling", [[1, 3402], ["1", "3402"], "[1, 3402]", '["1","3402"]'])
def test_a_composite_id_has_one_spelling(spelling):
    assert messages({"type": "playlist_track", "id": spelling})[0].ids == ['["1","3402"]']


@pytest.mark.parametrize(
    ("sent", "named"),
    [
        (b"", "truncated"),
        (b"hello", "malformed"),
        (b"null", "Expected `object`"),
        (b'{"type":"track","id":"\xff"}', "not a cache message"),
        (b'{"type":"track","id":"\\ud800"}', "not a cache message"),
        (b'{"type":"track","id":%s}' % (b"9" * 5000), "not a cache message"),
        ({"id": 1}, "`type`"),
        ({"type": "Track", "id": 1}, "did you mean 'track'"),
        ({"type": "track"}, "names no object"),
        ({"type": "track", "id": 1.5}, "$.id"),
        ({"type": "track", "id": True}, "$.id"),
        ({"type": "track", "id": []}, "0 parts"),
        ({"type": "track", "id": 1, "op": "upsert"}, "create, update, delete"),
        ({"type": "track", "id": 1, "op": "x" * 100_000}, "create, update, delete"),
        ({"type": "track", "id": 1, "ids": [2]}, "one pair or the other"),
        ({"type": "track", "ids": [1, 2], "version": 3}, "`versions`"),
        ({"type": "track", "ids": [1, 2], "versions": [3]}, "2 ids and 1 versions"),
        ({"type": "track", "id": 1, "version": 2**63}, "64-bit"),
        ({"type": "track", "id": "a\0"}, "NUL"),
        ({"type": "track", "id": [1, "a\0"]}, "NUL"),
        ({"type": "playlist_track", "id": '["1","\\u0000"]'}, "NUL"),
        ({"type": "playlist_track", "id": 1}, "PlaylistId, TrackId"),
        ({"type": "account", "id": [1, 2]}, "2 parts"),
        ({"type": "track", "id": "x" * (MAX_ID_CHARS + 1)}, "limit is 512"),
        ({"type": "track", "ids": [1] * (MAX_IDS_PER_MESSAGE + 1)}, "limit is 10,000"),
        ({"type": "track", "id": 1, "x": " " * MAX_RECORD_BYTES}, "limit is 1,000,000"),
        (nested(MAX_NESTING + 1), "nested"),
        (nested(400_000), "nested"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_record_is_rejected_with_its_cause(sent, named):
    text = reason(sent)
    assert named in text
    assert len(text) <= MAX_REASON_CHARS


def test_what_is_just_within_the_limits_is_read():
    assert messages(nested(MAX_NESTING))[0].ids == ["1"]
    assert messages({"type": "track", "id": '\\"[' * 100})[0].ids == ['\\"[' * 100]
    assert messages({"type": "track", "id": "é" * MAX_ID_CHARS, "version": 2**63 - 1})
    [packed] = messages({"type": "playlist_track", "ids": [[1, n] for n in range(MAX_IDS_PER_MESSAGE)]})
    assert len(packed.ids) == MAX_IDS_PER_MESSAGE


def test_the_neighbours_of_a_bad_or_empty_record_go_on_in_order():
    values = [{"type": "track", "id": 1}, b"{", None, {"type": "track", "ids": [2, 3]}]
    records = [record(value, b"track:1", offset) for offset, value in enumerate(values, 10)]
    decoded = DECODER.decode_all(records)
    assert [message.ids for message in decoded.messages] == [["1"], ["2", "3"]]
    assert decoded.offsets == [10, 13]
    assert [bad.offset() for bad, _ in decoded.rejected] == [11]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.fixed_dictionaries(
        {"type": st.sampled_from(["track", "playlist_track", "other"]), "id": st.integers() | st.text()},
        optional={
            "op": st.sampled_from(["create", "delete", "resync", "x"]),
            "version": st.none() | st.integers(),
            "committed": st.booleans(),
        },
    )
)
def test_a_whole_read_and_a_single_record_agree(fields):
    value = json.dumps(fields).encode()
    try:
        expected = DECODER.decode(None, value)
    except Unreadable as error:
        assert reason(value) == str(error)
    else:
        assert messages(value) == expected
