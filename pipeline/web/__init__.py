"""The worker's HTTP routes, on Faust's web server."""

from agents.lifecycle import Crew
from pipeline.config.layers import Config
from pipeline.process.app import App
from pipeline.web import guard, health, monitoring, objects, operator


def add_routes(app: App, crew: Crew, config: Config) -> None:
    guard.install(app.routes, config.settings.http)
    app.routes.add_routes(health.routes(crew.context))
    app.routes.add_routes(monitoring.routes(app, crew, config))
    app.routes.add_routes(objects.routes(crew))
    app.routes.add_routes(operator.routes(crew, config))
