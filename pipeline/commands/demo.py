from pipeline.commands import not_so


def demo() -> None:
    """Show the whole pipeline on the embedded broker and SQLite, and check the replicas against the source."""
    print("A shop's database, a broker in memory, and two replicas: north and south, each a `restock run` process.")
    print("Waits are shortened: a change becomes a dead letter after 4 seconds, not 14 minutes.", flush=True)

    from pipeline.demo.scenario import DemoFailed
    from pipeline.demo.setup import run_demo

    try:
        run_demo()
    except DemoFailed as failure:
        raise not_so(f"The demo failed. {failure}") from None
    print("\nBoth replicas equal the source. For a database of your own, start with: restock init SOURCE_URL")
