"""One stopped system as a folder of text, and back: its source, store, topics, groups and settings.

In the text, <prefix> and <id of QUEUE> stand for what differs between clusters, and <avro ...> for Avro bytes in SQL.
"""

import json
import re
import time
import tomllib
from pathlib import Path

import tomlkit

from tests.releases import databases
from tests.releases.avro_text import MARKER, AvroText
from tests.releases.kafka import Broker

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/commit.txt"))
DIALECTS = ("sqlite", "postgresql", "mariadb")

# A restored system stopped this long ago, whatever the date, so the same things are due in every run.
_STOPPED_MS = 10 * 60_000
_MILLISECONDS_SINCE_1970 = re.compile(r"\b[12]\d{12}\b")


def save(folder, system, replica, aliases):
    """`aliases` replaces more texts. Nothing may be running."""
    broker, avro = Broker(system.bootstrap_servers, system.prefix), _avro_of(folder)
    topics = broker.topics()
    records = [
        _record_as_json(record, avro)
        for name, topic in topics.items()
        for record in _compacted(broker.records(name, topic["partitions"]), name == system.topic("control"))
    ]
    settings = {name: section for name, section in replica.settings.items() if name not in ("source", "store", "kafka")}
    texts = {
        "restock.toml": tomlkit.dumps(settings),
        "source.sql": databases.dump(system.source.url),
        "store.sql": re.sub(
            rf"(?i)\b(x?)({MARKER.hex()}[0-9a-f]{{16,}})(?=')",
            lambda match: f"{match[1]}<avro {json.dumps(avro.to_json(bytes.fromhex(match[2])))}>",
            databases.dump(replica.store.url),
        ),
        "kafka.json": as_text({"stopped_at": time.time_ns() // 10**6, "topics": topics, "groups": broker.offsets()}),
        "records.jsonl": "".join(f"{json.dumps(record)}\n" for record in records),
    }
    aliases = aliases | {value: name for name, value in _cluster_names(system, broker, topics).items()}
    for name, text in texts.items():
        (folder / name).write_text(_replace(text, aliases))


def restore(folder, system, store_url):
    """Fills the system's empty source and topics, and the store. Returns the replica, with no worker running.

    New topics have new ids. The recorded ones follow, or Restock would see a gap and repair whatever it had lost.
    """
    broker, avro = Broker(system.bootstrap_servers, system.prefix), _avro_of(folder)
    recorded = json.loads((folder / "kafka.json").read_text().replace("<prefix>", system.prefix))
    broker.create_topics(recorded["topics"])
    names = _cluster_names(system, broker, recorded["topics"])
    later = time.time_ns() // 10**6 - _STOPPED_MS - recorded["stopped_at"]

    def read(name):
        text = _MILLISECONDS_SINCE_1970.sub(lambda match: str(int(match[0]) + later), (folder / name).read_text())
        return _replace(text, names)

    broker.produce(_record_as_arguments(json.loads(line), avro) for line in read("records.jsonl").splitlines())
    broker.commit(json.loads(read("kafka.json"))["groups"])
    databases.load(system.source.url, read("source.sql"))
    store = re.sub(r"<avro (\{.*\})>", lambda match: avro.to_bytes(json.loads(match[1])).hex(), read("store.sql"))
    databases.load(store_url, store)
    return system.replica(store_url=store_url, **tomllib.loads(read("restock.toml")))


def as_text(mapping):
    """JSON with one line for each entry of each entry."""

    def entry(value):
        if isinstance(value, dict):
            return "{\n" + ",\n".join(f"  {json.dumps(key)}: {json.dumps(one)}" for key, one in value.items()) + "\n }"
        if isinstance(value, list):
            return "[\n" + ",\n".join(f"  {json.dumps(one)}" for one in value) + "\n ]"
        return json.dumps(value)

    return "{\n" + ",\n".join(f" {json.dumps(key)}: {entry(value)}" for key, value in mapping.items()) + "\n}\n"


def _avro_of(folder):
    return AvroText(json.loads((folder.parent / "schemas.json").read_text()))


def _cluster_names(system, broker, topics):
    ids = {f"<id of {name.rpartition('.')[2]}>": id_ for name, id_ in broker.topic_ids(topics).items()}
    return ids | {"<prefix>": system.prefix}


def _replace(text, replacements):
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text


def _compacted(records, is_control):
    """Only the last of a worker's many heartbeats is kept, as Kafka itself would in time."""
    return {record.key(): record for record in records}.values() if is_control else records


def _record_as_json(record, avro):
    def readable(content):
        if content is None:
            return None
        return avro.to_json(content) if content.startswith(MARKER) else content.decode("latin-1")

    assert not record.headers(), "Headers are not recorded yet"
    place = {"topic": record.topic(), "partition": record.partition(), "timestamp": record.timestamp()[1]}
    return place | {"key": readable(record.key()), "value": readable(record.value())}


def _record_as_arguments(record, avro):
    def raw(content):
        if content is None:
            return None
        return avro.to_bytes(content) if isinstance(content, dict) else content.encode("latin-1")

    return record | {"key": raw(record["key"]), "value": raw(record["value"])}
