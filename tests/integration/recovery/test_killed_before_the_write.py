"""Only the store's transaction acknowledges a batch."""


def test_a_worker_is_killed_after_it_has_read_a_batch_and_before_it_could_write_it(system, postgres_url):
    system.add_items([0])
    replica = system.replica(
        store={"url": postgres_url, "timeout_ms": 2000},
        kafka={"partitions": 1, "client": {"session.timeout.ms": 3000}},
    )
    first = replica.start()
    system.add_items([1])

    with replica.store.transaction() as run:
        run("LOCK TABLE restock_objects IN SHARE MODE")
        system.announce({"id": 1, "op": "create"})
        # A second try at the write: by then an offset that was committed too soon has reached the broker.
        tries = set()
        blocked = "SELECT pid FROM pg_locks WHERE NOT granted AND relation = 'restock_objects'::regclass"
        here = "database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        replica.until(lambda: tries.update(run(f"{blocked} AND {here}")) or len(tries) > 1)
        first.kill()
    assert replica.objects().keys() == {"0"}

    second = replica.start()
    system.add_items([2])
    system.announce({"id": 2, "op": "create"})
    replica.wait()

    assert replica.objects() == system.items()
    assert "Comparing with the source" not in second.log
