"""The real registry client, against a small server that answers as Confluent's REST API does."""

import json
import logging
import threading
import uuid
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pydantic import SecretStr

from schemas.errors import Outage, Refused
from schemas.formats import CacheDecoder
from schemas.single_object import header_of
from tests.support.mishaps import assert_catches_up, assert_no_attempt_was_spent, until_troubled
from tests.support.samples import TYPES, avro_body, confluent, messages, reason, writer_schema
from topics.registry import GIVE_UP_SECONDS, schema_lookup

SCHEMA = writer_schema(without=["op", "versions", "committed"])
GUID = uuid.UUID(int=77)
BODY = avro_body(SCHEMA, {"type": "track", "ids": ["1"]})


class Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked += 1
        if self.headers["Authorization"] != "Basic " + b64encode(b"me:hunter2/,:").decode():
            status, answer = 401, {"error_code": 401, "message": "Unauthorized"}
        elif self.server.failing:
            status, answer = self.server.failing, {"error_code": self.server.failing}
        elif status := self.server.broken.get(name := self.path.rstrip("?").rpartition("/")[2]):
            answer = {"error_code": status}
        elif name.isdigit() and int(name) >= 2**31:
            # Its router reads the id as a Java int.
            status, answer = 404, {"error_code": 404, "message": "HTTP 404 Not Found"}
        elif self.path.rstrip("?") in ("/schemas/ids/7", f"/schemas/guids/{GUID}"):
            status, answer = 200, {"schema": json.dumps(SCHEMA)}
        else:
            status, answer = 404, {"error_code": 40403, "message": "Schema not found"}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


@pytest.fixture
def registry():
    with HTTPServer(("127.0.0.1", 0), Registry) as server:
        server.asked, server.failing, server.broken = 0, None, {}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def decoder_for(port, password="hunter2%2F,:", **options):
    return CacheDecoder(TYPES, schema_lookup(SecretStr(f"http://me:{password}@127.0.0.1:{port}"), **options))


def test_a_schema_is_fetched_once_and_the_password_is_not_logged(registry, caplog):
    caplog.set_level(logging.DEBUG)
    decoder = decoder_for(registry.server_port)
    for _ in range(3):
        assert messages(confluent(7, BODY), decoder=decoder)[0].ids == ["1"]
    assert registry.asked == 1
    assert "hunter2" not in caplog.text


def test_an_unknown_schema_id_is_the_records_fault(registry):
    assert "has no schema 8" in reason(confluent(8, BODY), decoder=decoder_for(registry.server_port))


@pytest.mark.parametrize("schema_id", [2**31, 2**32 - 1])
def test_an_id_that_no_registry_can_have_is_the_records_fault(registry, schema_id):
    assert f"as high as {schema_id}" in reason(confluent(schema_id, BODY), decoder=decoder_for(registry.server_port))
    assert registry.asked == 0


def test_a_schema_is_found_by_its_guid(registry):
    decoder = decoder_for(registry.server_port)
    assert messages(BODY, decoder=decoder, headers=[("__value_schema_id", b"\1" + GUID.bytes)])[0].ids == ["1"]
    assert "has no schema 0000" in reason(BODY, decoder=decoder, headers=[("__value_schema_id", b"\1" + bytes(16))])


@pytest.mark.parametrize("status", [400, 404, 422])
def test_a_request_that_a_working_registry_refuses_is_the_records_fault(registry, status):
    registry.broken[str(GUID)] = status
    assert f"HTTP {status}" in reason(b"\1" + GUID.bytes + BODY, decoder=decoder_for(registry.server_port))


@pytest.mark.parametrize("status", [403, 500])
def test_a_registry_that_fails_for_one_schema_pauses_the_batcher_only_for_a_while(registry, status):
    now = 0
    decoder = decoder_for(registry.server_port, clock=lambda: now)
    registry.broken["9"] = status
    # Time in which the whole registry fails does not count.
    for registry.failing in (None, 503, None):
        now += GIVE_UP_SECONDS
        with pytest.raises(Outage):
            messages(confluent(9, BODY), decoder=decoder)
    now += GIVE_UP_SECONDS
    assert "works, but for schema 9" in reason(confluent(9, BODY), decoder=decoder)


@pytest.mark.parametrize("status", [404, 500, 503])
def test_a_failing_registry_is_an_outage_until_it_recovers(registry, status):
    decoder = decoder_for(registry.server_port)
    registry.failing = status
    with pytest.raises(Outage, match=f"HTTP {status}"):
        messages(confluent(7, BODY), decoder=decoder)
    registry.failing = None
    assert messages(confluent(7, BODY), decoder=decoder)


def test_an_unreachable_registry_or_a_wrong_password_is_an_outage(registry, closed_port):
    for port, named in [(closed_port, "no usable answer"), (registry.server_port, "user or password")]:
        with pytest.raises(Outage, match=named) as caught:
            messages(confluent(7, BODY), decoder=decoder_for(port, "hunter3"))
        assert caught.value.part == "registry"
        assert "hunter3" not in str(caught.value)


@pytest.mark.parametrize("url", ["me:hunter2@registry", "http://me:hunter2/x@registry", "http://a:1/hunter2@b"])
def test_a_malformed_address_is_refused_without_being_shown(url):
    with pytest.raises(Refused, match="schema_registry_url") as caught:
        schema_lookup(SecretStr(url))
    assert "hunter2" not in str(caught.value)


def test_a_worker_waits_for_its_registry_and_reads_the_schemas_in_its_folder(system, registry, tmp_path):
    (tmp_path / "writers").mkdir()
    (tmp_path / "writers" / "ours.avsc").write_text(json.dumps(SCHEMA))
    url = f"http://me:hunter2%2F,:@127.0.0.1:{registry.server_port}"
    replica = system.replica(kafka={"schema_registry_url": url, "schema_dir": str(tmp_path / "writers")})
    worker = replica.start()
    system.add_items([1, 2])
    framed, single = (avro_body(SCHEMA, {"type": "item", "ids": [id_]}) for id_ in "12")

    registry.failing = 503
    system.produce(("item:1", confluent(7, framed)), ("item:2", header_of(SCHEMA) + single))
    until_troubled(worker, "broker_down")
    registry.failing = None

    assert_catches_up(system, replica)
    assert_no_attempt_was_spent(system)


def test_an_impossible_id_is_one_letter_and_a_frame_in_a_header_survives_a_replay(system, registry):
    replica = system.replica(kafka={"schema_registry_url": f"http://me:hunter2%2F,:@127.0.0.1:{registry.server_port}"})
    replica.start()
    system.add_items([1, 2])
    first, second = (avro_body(SCHEMA, {"type": "item", "ids": [id_]}) for id_ in "12")
    by_guid = b"\1" + GUID.bytes

    registry.broken[str(GUID)] = 404
    system.produce(("item:1", confluent(2**31, first)))
    system.produce(("item:1", first), headers={"__value_schema_id": confluent(7, b"")})
    system.produce((b"\2k", second), headers={"__value_schema_id": by_guid, "__key_schema_id": by_guid})
    replica.wait()
    assert list(replica.objects()) == ["1"]
    assert len(system.records("dead-letters")) == 2

    registry.broken.clear()
    replica.run("dlq", "replay", "--all")
    replica.wait()
    assert replica.objects() == system.items()
    assert [record.value() for record in system.records("dead-letters")].count(None) == 1
