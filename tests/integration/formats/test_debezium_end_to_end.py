from tests.support.samples import as_bytes, event

TOPIC = "public.item"


def test_a_placeholder_gives_the_true_value_and_an_id_in_the_record_key_deletes(system):
    system.create_topic(TOPIC, 1)
    system.add_items([1, 2, 3])
    replica = system.replica(kafka={"extra_topics": [system.topic(TOPIC)]})
    replica.start()

    system.source("UPDATE item SET version = 2 WHERE id = 1")
    system.source("DELETE FROM item WHERE id IN (2, 3)")
    update = event("u", "item", after={"id": 1, "version": 2, "name": "__debezium_unavailable_value"})
    system.produce(
        (b'{"id":1}', as_bytes(update)),
        (b'{"id":2}', as_bytes(event("d", "item"))),
        (b'{"id":2}', None),
        # All that compaction leaves of a delete.
        (b'{"id":3}', None),
        queue=TOPIC,
    )
    replica.wait()

    assert replica.objects() == {"1": {"id": 1, "version": 2, "name": "item 1"}}
    assert system.records("dead-letters") == []
