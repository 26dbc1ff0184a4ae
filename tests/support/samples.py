"""Records as producers write them."""

import json
from io import BytesIO

import avro.io
import avro.schema
from confluent_kafka import Message

from schemas.formats import CacheDecoder, KnownChild, KnownType
from schemas.single_object import CACHE_MESSAGE, header_of

TYPES = {
    "track": KnownType("Track", version="revision"),
    "playlist_track": KnownType("PlaylistTrack", key=("PlaylistId", "TrackId")),
    "account": KnownType("account", "crm", key=("email",)),
    "invoice": KnownType("Invoice", children=(KnownChild("InvoiceLine", None, ("InvoiceId",)),)),
}
DECODER = CacheDecoder(TYPES)


def as_bytes(value):
    return value if value is None or isinstance(value, bytes) else json.dumps(value).encode()


def record(value, key=None, offset=0, topic="restock.cache-messages", headers=None):
    return Message(topic=topic, key=as_bytes(key), value=as_bytes(value), offset=offset, headers=headers)


def messages(value, key=None, decoder=DECODER, **where):
    decoded = decoder.decode_all([record(value, key, **where)])
    assert decoded.rejected == []
    return decoded.messages


def reason(value, key=None, decoder=DECODER, **where):
    decoded = decoder.decode_all([record(value, key, **where)])
    assert decoded.messages == []
    [(_, text)] = decoded.rejected
    return text


def writer_schema(*, without=(), extra=()):
    """cache_message.avsc as another release might have it."""
    schema = CACHE_MESSAGE.reference.to_json()
    fields = [field for field in schema["fields"] if field["name"] not in without]
    return {**schema, "fields": [*fields, *extra]}


def avro_body(schema, fields):
    """Written by the reference library, so that fastavro is not checked against itself."""
    out = BytesIO()
    avro.io.DatumWriter(avro.schema.parse(json.dumps(schema))).write(fields, avro.io.BinaryEncoder(out))
    return out.getvalue()


def avro_long(number):
    return avro_body("long", number)


def single_object(schema, fields):
    return header_of(schema) + avro_body(schema, fields)


def confluent(schema_id, body):
    return b"\0" + schema_id.to_bytes(4) + body


def event(op, table, before=None, after=None, schema="public", **position):
    source = {"connector": "postgresql", "db": "shop", "schema": schema, "table": table, **position}
    return {"before": before, "after": after, "source": source, "op": op, "ts_ms": 1}


def key_in_envelope(topic, payload, **column):
    fields = [{"field": field, **column} for field in payload]
    return {"schema": {"type": "struct", "name": f"{topic}.Key", "fields": fields}, "payload": payload}


def event_in_envelope(payload, *columns):
    rows = [{"field": name, "type": "struct", "fields": list(columns)} for name in ("before", "after")]
    return {"schema": {"type": "struct", "name": "shop.Envelope", "fields": rows}, "payload": payload}
