"""Avro single objects as text that can be reviewed, and in which names and times can be replaced."""

import io
import json

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

MARKER = b"\xc3\x01"


class AvroText:
    """Given the schemas that a release wrote with, by name."""

    def __init__(self, schemas):
        self._schemas = schemas

    def to_json(self, value):
        """{schema's name: Avro's JSON encoding}, which gives back the very same bytes."""
        [name] = [name for name in self._schemas if value.startswith(self._header(name))]
        datum = fastavro.schemaless_reader(io.BytesIO(value[10:]), self._schemas[name])
        fastavro.json_writer(text := io.StringIO(), self._schemas[name], [datum])
        written = {name: json.loads(text.getvalue())}
        assert self.to_bytes(written) == value, f"{written} is not encoded as the release encoded it"
        return written

    def to_bytes(self, written):
        [(name, content)] = written.items()
        [datum] = fastavro.json_reader(io.StringIO(json.dumps(content)), self._schemas[name])
        fastavro.schemaless_writer(body := io.BytesIO(), self._schemas[name], datum)
        return self._header(name) + body.getvalue()

    def _header(self, name):
        return MARKER + bytes.fromhex(fingerprint(to_parsing_canonical_form(self._schemas[name]), "CRC-64-AVRO"))
