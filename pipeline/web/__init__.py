"""The worker's HTTP routes, on Faust's web server."""

from aiohttp import web

from agents.crew import Crew
from pipeline.web import health


def add_routes(application: web.Application, crew: Crew) -> None:
    application.add_routes(health.routes(crew.context))
