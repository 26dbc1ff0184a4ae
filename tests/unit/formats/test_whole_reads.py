"""A whole read at once gives the same changes as its records one by one."""

import json
from itertools import repeat

from hypothesis import given, settings
from hypothesis import strategies as st

from schemas.formats.single_changes import json_columns
from schemas.groups import as_groups
from schemas.messages import CacheMessage
from schemas.single_object import CACHE_MESSAGE
from tests.support.samples import DECODER, record
from tests.unit.formats.test_avro_cache_messages import encoded_and_perhaps_damaged

TYPES = st.sampled_from(["track", "track", "track", "account", "playlist_track", "unknown"])
OPS = st.sampled_from(["refresh", "create", "update", "delete"])
IDS = st.integers(-5, 5) | st.text("a1é\0", max_size=2)
VERSIONS = st.none() | st.integers(-(2**63), 2**63 - 1)
JSON = st.fixed_dictionaries(
    {"type": TYPES, "id": IDS}, optional={"op": OPS, "version": VERSIONS, "committed": st.booleans()}
).map(lambda change: json.dumps(change).encode())
AVRO = st.builds(
    CacheMessage, TYPES, OPS, IDS.map(lambda one: [str(one)]), st.lists(VERSIONS, max_size=1), st.booleans()
).map(CACHE_MESSAGE.encode)
ANYTHING = JSON | AVRO | encoded_and_perhaps_damaged() | st.none()


def changes(groups):
    found = [
        (offset, group.type, object_id, group.op, version, group.committed)
        for group in groups
        for object_id, version, offset in zip(group.ids, group.versions or repeat(None), group.offsets, strict=False)
    ]
    return sorted(found, key=lambda change: change[0])


@settings(derandomize=True, max_examples=600, deadline=None)
@given(st.lists(JSON, max_size=3) | st.lists(AVRO, max_size=3) | st.lists(ANYTHING, max_size=2))
def test_a_read_equals_its_records(values):
    records = [record(value, offset=offset) for offset, value in enumerate(values)]
    one_by_one = DECODER.decode_all(records)
    if (groups := DECODER.decode_singles(records)) is not None:
        assert changes(groups) == changes(as_groups(one_by_one.messages, one_by_one.offsets))
        assert one_by_one.rejected == []


def test_plain_records_of_mixed_kinds_take_the_quick_way():
    values = [b'{"type": "track", "id": 1}', b'{"type": "account", "id": "a", "op": "delete", "version": 2}']
    assert json_columns(values).ids == ["1", "a"]
    groups = DECODER.decode_singles([record(values[at % 2], offset=at) for at in range(4)])
    assert [(group.type, group.offsets) for group in groups] == [("track", [0, 2]), ("account", [1, 3])]
