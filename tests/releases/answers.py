"""The shape of every --json output, route and metric, as lines like those of names.py."""

import json
import re
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.releases import story

_KINDS = {dict: "an object", list: "an array", str: "a string", bool: "a boolean", int: "a number", float: "a number"}
# Figures of the last few seconds, which are null or not as the moment has it.
_PASSING = re.compile(r"\.(\w+_seconds?|batch_size|broker_round_trip_ms)$")

_WHILE_STOPPED = [
    f"get invoice {story.UNCHANGED}",
    f"explain invoice {story.LOOKING}",
    f"explain invoice {story.REPLAYED}",
    "browse cache-messages --limit=1",
    "browse cache-messages",
    "browse batches",
    "browse retry",
    "browse dead-letters",
    "dlq list",
    "dlq replay --all --dry-run",
    "dlq discard --all --dry-run",
    "config show batch.delay_ms",
    "topics plan",
    "topics create",
    "replica retire default --dry-run",
    "wait --timeout=0",
]
_ROUTES = [
    "/healthz",
    "/readyz",
    "/status",
    f"/objects/invoice/{story.UNCHANGED}",
    f"/objects/invoice/{story.UNCHANGED}?min_version=1&wait_ms=10",
    f"/objects/invoice/{story.UNCHANGED}?min_version=9&wait_ms=10",
    "/objects/invoice/999",
    "/objects/label/%5B2,%22a%2Fb%22%5D",
    "/objects/invoice?customer=2&limit=1&after=14",
    "/objects/invoice?column.customer=2&limit=1",
    "/objects/invoice?paid=true",
    "/metrics",
    "/",
]


def collect(replica):
    """`replica` is the story's, freshly restored. It is used up."""
    facts = []

    def ask(command, label=None, **options):
        done = replica.run(*command.split(), "--json", code=None, **options)
        assert done.stdout, f"restock {command}: {done.stderr}"
        name = f"json restock {label or command}:"
        facts.extend([f"{name} exits with {done.returncode}", *_fields(name, "", json.loads(done.stdout))])

    for command in _WHILE_STOPPED:
        ask(command)
    ask("topics plan", "topics plan, with a difference", env={"RESTOCK_KAFKA__PARTITIONS": "3"})
    ask(f"dlq show {replica.json('dlq', 'list', '--id=1')[0]['letter_id']}", "dlq show LETTER")

    worker = replica.start()
    replica.run("config", "set", "retry.interval_ms", 1)
    ask("wait")
    ask("publish --skip-bad --wait", stdin=f'{{"type": "invoice", "id": {story.UNCHANGED}}}\n{{"type": "invoice"}}\n')
    replica.until(lambda: _has_reported(json.loads(worker.http("/status")[1])))
    for command in ("status", "replica list", "verify"):
        ask(command)
    for path in _ROUTES:
        facts += _route(worker.url, path)
    facts += _metrics(worker.http("/metrics")[1])
    for command in ("dlq replay --id=1", "dlq discard --all", "verify --repair"):
        ask(command)
    assert worker.stop() == 0

    replica.configure(replica={"types": ["invoice"]})
    assert replica.start("applier").stop() == 0
    ask("purge label")
    return list(dict.fromkeys(facts))


def _has_reported(status):
    return status["replicas"][0]["dead_letters"] and status["unreadable_records"] and len(status["queues"]) == 4


def _fields(name, path, value):
    yield f"{name} {path or '.'}"
    if value is not None and not _PASSING.search(path):
        yield f"{name} {path or '.'} is {_KINDS[type(value)]}"
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _fields(name, f"{path}.{key}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _fields(name, f"{path}[]", inner)


def _route(url, path):
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.HTTPHandler())
    with opener.open(url + path, timeout=30) as response:
        name, media_type = f"route GET {path}:", response.headers.get_content_type()
        yield f"{name} {response.status} {media_type}"
        yield from (f"{name} header {header}" for header in response.headers if header.startswith("Restock-"))
        if media_type == "application/json":
            yield from _fields(name, "", json.load(response))


def _metrics(text):
    for family in text_string_to_metric_families(text):
        for sample in family.samples if family.name.startswith("restock_") else ():
            yield f"metric {sample.name} is of a {family.type}"
            yield from (f"metric {sample.name} has the label {label}" for label in sample.labels)
            if "queue" in sample.labels:
                yield f"metric {sample.name} has the queue {sample.labels['queue']}"
