import signal

from pipeline.commands import not_so


def demo() -> None:
    """Show the whole pipeline on the embedded broker and SQLite, and check the replicas against the source."""
    print("A shop's database, a broker in memory, and two replicas: north and south, each a `restock run` process.")
    print("Waits are shortened: a change becomes a dead letter after 4 seconds, not 14 minutes.", flush=True)

    from pipeline.config.settings import LogSettings
    from pipeline.demo.setup import run_demo
    from pipeline.demo.story import DemoFailed
    from pipeline.process import logs

    logs.configure(LogSettings(level="error"))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _leave)
    try:
        run_demo()
    except DemoFailed as failure:
        raise not_so(f"The demo failed. {failure}") from None
    print("\nBoth replicas equal the source. For a database of your own, start with: restock init SOURCE_URL")


def _leave(number: int, _frame: object) -> None:
    # A second signal would cut the clean-up short.
    signal.signal(number, signal.SIG_IGN)
    raise SystemExit(128 + number)
