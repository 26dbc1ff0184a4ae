"""One worker process, from its settings to its exit code."""

import asyncio
import gc
import os
import signal
import sys
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from threading import Timer
from typing import Any, NoReturn

import structlog

from agents.lifecycle import Lifecycle
from agents.runtime.context import Context, Role
from agents.runtime.health import Health
from agents.settings import MAX_WORKERS
from pipeline.config.layers import Config
from pipeline.operations import live_settings
from pipeline.process.app import App, listen
from pipeline.process.interpreter import tune_the_interpreter
from pipeline.process.progress import Bar
from pipeline.web import add_routes
from schemas.errors import Refused
from topics.embedded import EmbeddedBroker

log = structlog.get_logger()

_EXIT_SECONDS = 8.0


def run_worker(config: Config, roles: Collection[Role]) -> NoReturn:
    with ExitStack() as stack:
        embedded = None
        if config.settings.kafka.bootstrap_servers is None:
            embedded = EmbeddedBroker(config.folder)
            config = config.with_broker(stack.enter_context(embedded.find_or_host()))
            live_settings.restore(config)
            log.warning("kafka.bootstrap_servers is not set, so the broker is in memory and only for trying things out")
        tune_the_interpreter()
        loop = asyncio.new_event_loop()
        # Threads start on demand. There are enough that calls which hang cannot keep the others waiting.
        loop.set_default_executor(ThreadPoolExecutor(4 * MAX_WORKERS))
        code = loop.run_until_complete(_serve(config, roles, embedded))
    _exit(code)


async def _serve(config: Config, roles: Collection[Role], embedded: EmbeddedBroker | None) -> int:
    settings = config.settings
    listener = listen(settings.http)
    context, health, bar = Context(settings, roles), Health(), Bar()

    def show_progress() -> None:
        if scan := health.scanning:
            bar.show(f"{'Comparing' if context.ready else 'Filling'} {scan.type}", scan.done, scan.total)
        else:
            bar.hide()

    app = App(settings, listener, health.fail)
    lifecycle = Lifecycle(
        context, config.with_usable_live, show_progress, embedded, health, settings_folder=config.folder
    )
    lifecycle.wire(app)
    add_routes(app, lifecycle, config)

    async def start() -> None:
        try:
            await lifecycle.start(on_waiting=introduce)
        except Exception as error:
            health.fail(error)
            return
        # What start-up made lives for ever, and collections are frequent at our rate of allocation.
        gc.freeze()
        introduce("Running")

    def introduce(state: str) -> None:
        host, port = listener.getsockname()[:2]
        log.info(state, worker=context.worker_id, roles=context.roles, http=f"http://{host}:{port}")

    stopping = asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, stopping.set)
    await app.start()
    starting = asyncio.create_task(start())
    endings: list[asyncio.Future[Any]] = [
        asyncio.wrap_future(health.failure),
        asyncio.create_task(stopping.wait()),
        asyncio.create_task(app.wait_until_stopped()),
    ]
    await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)

    error = health.failure.result() if health.failure.done() else app.crash_reason
    if error is not None:
        health.fail(error)
    bar.hide()
    code = _report(error)
    Timer(_EXIT_SECONDS, _exit, [code]).start()
    starting.cancel()
    await lifecycle.drain()
    await app.stop()
    return code


def _report(error: BaseException | None) -> int:
    if error is None:
        log.info("Stopping")
        return 0
    if isinstance(error, Refused):
        print(f"Error: {error}", file=sys.stderr)
        return 2
    log.error("The worker stops because of a fault in Restock; nothing unfinished was acknowledged", exc_info=error)
    return 1


def _exit(code: int) -> NoReturn:
    # Python would wait for threads that may be stuck on a dead connection.
    with suppress(OSError):
        sys.stderr.flush()
    os._exit(code)
