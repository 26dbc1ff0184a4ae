import typer

from pipeline.commands import ConfigOption, JsonOption, open_connections
from pipeline.process.terminal import print_json


def status(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Show every replica and queue, and what is wrong. It needs only the Kafka settings. Exit 1 if unhealthy."""
    from pipeline.status.gather import gather
    from pipeline.status.summary import summarise
    from pipeline.status.text import render

    report = summarise(gather(open_connections(config)))
    if as_json:
        print_json(report)
    else:
        print(render(report))
    raise typer.Exit(0 if report.healthy else 1)
