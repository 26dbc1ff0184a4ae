"""The two routes for orchestrators. They need no token, so they name causes and give no details."""

from aiohttp import web

from agents.runtime.context import Context
from agents.runtime.health import Health


def routes(context: Context, health: Health) -> list[web.RouteDef]:
    async def healthz(_: web.Request) -> web.Response:
        """200 while the worker runs, in an outage too: a restart would not mend that."""
        return web.json_response({"alive": True, "troubles": [trouble.cause for trouble in health.troubles]})

    async def readyz(_: web.Request) -> web.Response:
        return web.json_response({"ready": context.ready}, status=200 if context.ready else 503)

    return [web.get("/healthz", healthz), web.get("/readyz", readyz)]
