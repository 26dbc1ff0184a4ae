"""A store that is ready for cycles, and loads to write into it, with no source and no broker."""

import json

from db.settings import StoreSettings, TypeSettings
from db.store import Store
from schemas.objects import Kind, LoadResult, Shape

SHAPE = Shape("item", ("id",), {"id": Kind.TEXT, "name": Kind.TEXT}, {}, False, "first")
TOPIC_ID = "batches-1"


def open_store(url):
    store = Store(StoreSettings(url=url))
    store.migrate()
    return store


def found(store, partitions=1):
    store.replica.establish("default", TOPIC_ID, dict.fromkeys(range(partitions), 0), {}, 0)
    store.definitions.declare({"item": TypeSettings(table="item")})
    store.definitions.adopt(SHAPE, store.definitions.all()["item"], [])
    store.replica.mark_filled()


def load_result(names, absent=(), shape=SHAPE):
    """`names` maps each id that is present to its name."""
    documents = [json.dumps({"id": id_, "name": name}) for id_, name in names.items()]
    return LoadResult(shape, list(names), [1] * len(names), documents, list(absent))


def names_in(store):
    stored = store.objects.get("item", store.objects.ids("item", None, 1_000_000))
    return {id_: json.loads(one.document)["name"] for id_, one in stored.items()}
