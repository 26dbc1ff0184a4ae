from io import BytesIO

import pytest

from pipeline.operations.publish.options import BadLine, Options, Skipped
from pipeline.operations.publish.reader import read_changes
from schemas.errors import Refused
from schemas.limits import MAX_RECORD_BYTES
from schemas.messages import CacheMessage
from tests.support.samples import TYPES

CSV = "type,id,op,version\ntrack,42,update,7\naccount,Zoë,delete,\n"
JSON_LINES = '{"type":"track","id":42,"op":"update","version":7}\n{"type":"account","id":"Zoë","op":"delete"}\n'
CHANGES = [CacheMessage("track", "update", ["42"], [7]), CacheMessage("account", "delete", ["Zoë"])]


def read(content, kind=CacheMessage | BadLine, **options):
    stream = BytesIO(content if isinstance(content, bytes) else content.encode())
    return [line for line in read_changes(stream, Options(TYPES, **options)) if isinstance(line, kind)]


def ids(content, **options):
    return [object_id for message in read(content, **options) for object_id in message.ids]


@pytest.mark.parametrize(
    "saved",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r").rstrip(),
        "sep=;\n" + CSV.replace(",", ";"),
        CSV.replace(",", "\t"),
        "Changes, by id of track\n,,,\n\n" + CSV + ",,,\n\n# the end\n",
        'Note, Version ,OP,Id,Type,\n"a,\nb",7.0,UPDATE,="42", Track ,\n,NULL,Delete, "Zoë",account\n',
        CSV.replace("\n", "\n---+---\n", 1).replace(",", " | ") + "(2 rows)\n",
        "type,id,op,version\ntrack,42,update,7\n\ufefftype,id,op,version\naccount,Zoë,delete\n",
        JSON_LINES,
        "\ufeff\n# changes\n" + JSON_LINES.replace("\n", ",\r\n\r\n"),
        JSON_LINES.replace("7", '"7"').replace("42", "42.0").replace('"op":"update"', '"Op":"UPDATE"'),
    ],
)
def test_the_same_changes_are_read_however_the_file_was_saved(saved):
    assert read(saved) == CHANGES


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_has_to_be_named(encoding):
    with pytest.raises(Refused, match="--encoding"):
        read(CSV.encode(encoding))
    assert read(CSV.encode(encoding), encoding=encoding) == CHANGES


def test_text_that_is_not_read_as_a_change_is_reported():
    assert read("My changes\n" + CSV, Skipped) == [Skipped(1, "My changes")]


def test_flags_fill_in_what_a_line_does_not_say():
    flags = {"type": "track", "op": "delete", "version": 3, "committed": True}
    expected = [
        CacheMessage("track", "delete", ["1"], [3], True),
        CacheMessage("invoice", "create", ["2"], [4], False),
    ]
    assert read("id,type,op,version,committed\n1,,,,\n2,invoice,create,4,no\n", **flags) == expected
    lines = '{"id":1}\n{"id":2,"type":"invoice","op":"create","version":4,"committed":false}'
    assert read(lines, **flags) == expected


def test_ids_come_from_the_keys_columns_or_from_a_bare_list():
    assert ids("TrackId,PlaylistId\n2,1\n", type="playlist_track") == ['["1","2"]']
    assert ids('type,id\ntrack,"[1, 2]"\naccount,"[1, 2]"\n') == ['["1","2"]', "[1, 2]"]
    assert ids("Name,Track Id\nx,007\n", type="track", id_columns=("TrackId",)) == ["007"]
    assert ids("1\n#2\n\nid\n", type="track", header=False) == ["1", "#2", "id"]


@pytest.mark.parametrize("mangled", ["1.23457E+15", "42.0", "1,234", "1 234 567", "#REF!", "NULL"])
def test_an_id_that_a_spreadsheet_may_have_changed_is_not_guessed_at(mangled):
    content = f'type,id\ntrack,"{mangled}"\n'
    [bad] = read(content)
    assert (bad.line, mangled in bad.reason, "--verbatim" in bad.reason) == (2, True, True)
    assert ids(content, verbatim=True) == [mangled]


def test_bad_lines_have_the_numbers_that_an_editor_shows():
    rows = [
        "Title",
        "type,id,version",
        'track,"a\nb"',
        "trak,1",
        "track,",
        "track,1,x",
        "track,1,2,3",
        'track,"1',
        "x",
    ]
    found = [(bad.line, bad.reason.split(";")[0]) for bad in read("\n".join(rows), BadLine)]
    assert found == [
        (5, "unknown type 'trak' (did you mean 'track'?)"),
        (6, "the id is empty"),
        (7, "the version is 'x'"),
        (8, "4 cells under a header of 3"),
        (9, "a quote is out of place (unexpected end of data), which spoils the lines through 10"),
    ]
    lines = "\n" + JSON_LINES + '{"id":\n[1]\n{"id":1}\n{"x":' + "[" * 100_000
    assert [bad.line for bad in read(lines, BadLine)] == [4, 5, 6, 7]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("1\n2\n", "--no-header"),
        ("id\n1\n", "--type"),
        ("type,id,ID\n", "id twice"),
        ('[{"type":"track","id":1}]', "jq"),
        ('{\n  "type": "track"\n}', "jq"),
        ("x" * (MAX_RECORD_BYTES + 1), "line 1 is over"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_of_another_form_is_refused_with_the_remedy(content, named):
    with pytest.raises(Refused, match=named):
        read(content)
