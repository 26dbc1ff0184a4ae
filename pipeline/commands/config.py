import sys
from typing import Annotated

import msgspec
import typer

from pipeline.commands import ConfigOption, JsonOption, open_connections
from pipeline.process.terminal import print_json, print_table, printable
from schemas.errors import Outage, Refused

app = typer.Typer(help="Show the settings in force, and change the live ones.", no_args_is_help=True)


@app.command()
def show(
    key: Annotated[str | None, typer.Argument(help="One setting, or a section such as batch.")] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Print the settings in force, and where each came from. Secrets are masked."""
    from pipeline.operations import live_settings

    session = open_connections(config)
    try:
        overrides = live_settings.overrides(session)
    except Outage as outage:
        overrides = {}
        _warn(f"the live settings are unknown, and left out: {outage}")
    overrides = session.config.usable_live(overrides)
    shown = [
        one for one in live_settings.show(session, overrides) if key is None or f"{one.key}.".startswith(f"{key}.")
    ]
    if not shown:
        raise Refused(f"{key} is not a setting. `restock config show` lists them all.")
    if as_json:
        print_json({one.key: {"value": one.value, "source": one.source, "live": one.live} for one in shown})
    else:
        rows = [(one.key, _text(one.value), "config set" if one.live else "restart", one.source) for one in shown]
        print_table([("SETTING", "VALUE", "CHANGE BY", "FROM"), *rows])
    for warning in session.config.with_live(overrides).warnings():
        _warn(warning)


# So that a negative value is refused as a value, and not as an unknown option.
@app.command("set", context_settings={"ignore_unknown_options": True})
def set_(key: str, value: str, config: ConfigOption = None) -> None:
    """Change a live setting for every worker of every replica. The value none lifts a limit."""
    from pipeline.operations import live_settings

    warnings = live_settings.change(open_connections(config), key, value)
    print(printable(f"{key} is now {value}."))
    for warning in warnings:
        _warn(warning)


@app.command()
def unset(key: str, config: ConfigOption = None) -> None:
    """Drop a live value, so that each worker goes back to its own."""
    from pipeline.operations import live_settings

    was_set = live_settings.unset(open_connections(config), key)
    print(printable(f"{key} is back to each worker's own value." if was_set else f"{key} has no live value."))


def _text(value: object) -> str:
    return "none" if value is None else value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _warn(warning: str) -> None:
    print(f"Warning: {printable(warning)}", file=sys.stderr)
