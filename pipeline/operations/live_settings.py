"""Shows the settings in force, and changes the live ones for every worker. Every call blocks, and may raise Outage.

Live settings are kept in the control topic. The embedded broker forgets, so with it a file has the last word.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock

from pipeline.config.layers import Config, require_live
from pipeline.config.reference import Setting, flatten
from pipeline.config.settings import Settings
from pipeline.operations.connections import Connections
from pipeline.process.terminal import warn
from schemas.errors import Outage, Refused
from topics.control import control_record
from topics.embedded import EmbeddedBroker

_MAX_VALUE_CHARS = 100


def overrides(connections: Connections) -> dict[str, Any]:
    """What `change` has set, by key."""
    return _read_copy(connections.config) if connections.config.embedded else connections.control.settings()


def in_force(connections: Connections) -> Settings:
    """The configured settings with the live ones laid over them. Its `warnings()` name the unwise values."""
    return connections.config.with_usable_live(overrides(connections))


def show(connections: Connections, live: Mapping[str, Any] | None = None) -> list[Setting]:
    """Every setting, with secrets masked. Give `live` as {} to ask no broker."""
    config = connections.config
    usable = config.usable_live(overrides(connections) if live is None else live)
    return [
        one._replace(source="live" if one.key in usable else config.source_of(one.key))
        for one in flatten(config.with_live(usable))
    ]


def select(connections: Connections, key: str | None) -> tuple[list[Setting], list[str]]:
    """One setting, a section or all, and the warnings about all. It says what it can without the broker."""
    try:
        live = connections.config.usable_live(overrides(connections))
    except Outage as outage:
        live = {}
        warn(f"the live settings are unknown, and left out: {outage}")
    shown = [one for one in show(connections, live) if key is None or f"{one.key}.".startswith(f"{key}.")]
    if not shown:
        raise Refused(f"{key} is not a setting. `restock config show` lists them all.")
    return shown, connections.config.with_live(live).warnings()


def change(connections: Connections, key: str, text: str) -> list[str]:
    """Sets a live setting from text as typed; "none" lifts a limit. Returns its warnings. Raises Refused."""
    config = connections.config
    require_live(key, config.settings)
    if len(text) > _MAX_VALUE_CHARS:
        raise Refused(f"{key}: a value has at most {_MAX_VALUE_CHARS} characters.")
    with _locked(config):
        live = overrides(connections)
        typed = None if text.strip().lower() == "none" else text.strip()
        settings = config.with_live(config.usable_live(live) | {key: typed})
        value = reduce(lambda table, name: table[name], key.split("."), settings.model_dump())
        _write_copy(config, live | {key: value})
        _announce(connections, {key: msgspec.Raw(msgspec.json.encode(value))})
    return [warning for warning in settings.warnings() if warning.startswith(key)]


def unset(connections: Connections, key: str) -> bool:
    """Returns to each worker's own value. False if the key had no live value. Raises Refused."""
    config = connections.config
    with _locked(config):
        live = overrides(connections)
        if key not in live:
            require_live(key, config.settings)
            return False
        # What is left must still fit together, such as apply.read_min and apply.read_max.
        config.with_live({name: value for name, value in config.usable_live(live).items() if name != key})
        _write_copy(config, {name: value for name, value in live.items() if name != key})
        _announce(connections, {key: None})
    return True


def restore(config: Config) -> None:
    """Tells the embedded broker the live settings again. A worker calls it before it starts."""
    with _locked(config), closing(Connections(config)) as connections:
        if live := _read_copy(config):
            _announce(connections, {key: msgspec.Raw(msgspec.json.encode(value)) for key, value in live.items()})


def _announce(connections: Connections, values: Mapping[str, object]) -> None:
    if connections.config.embedded and EmbeddedBroker(connections.config.folder).find() is None:
        return
    cluster = connections.cluster
    if cluster.names.control not in cluster.layout():
        raise Refused(f"{cluster.names.control} does not exist yet. `restock run` or `restock topics create` makes it.")
    with connections.sending() as send:
        for key, value in values.items():
            send(control_record(cluster, "setting", key, value))


def _copy_path(config: Config) -> Path:
    return config.folder / ".restock" / f"{config.settings.kafka.prefix}.live.json"


@contextmanager
def _locked(config: Config) -> Iterator[None]:
    if not config.embedded:
        yield
        return
    try:
        with FileLock(_copy_path(config).with_suffix(".lock")):
            yield
    except OSError as error:
        raise Refused(f"{_copy_path(config)} keeps the live settings, but: {error.strerror}.") from None


def _read_copy(config: Config) -> dict[str, Any]:
    path = _copy_path(config)
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
    except FileNotFoundError:
        return {}
    except (OSError, msgspec.DecodeError) as error:
        raise Refused(f"{path} cannot be read ({error}). Delete it to drop all live settings.") from None


def _write_copy(config: Config, live: Mapping[str, Any]) -> None:
    if config.embedded:
        draft = _copy_path(config).with_suffix(".new")
        draft.write_text(json.dumps(live, indent=2))
        draft.replace(_copy_path(config))
