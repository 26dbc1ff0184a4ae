"""restock.toml, variables and secret files, as a user writes them."""

import json
import os
from pathlib import Path

import pytest

from pipeline.config import reference
from pipeline.config.layers import load
from pipeline.operations import live_settings
from pipeline.operations.connections import Connections
from schemas.errors import Refused
from tests.support.harness import ROOT, Replica
from tests.support.reference import settings_page

ITEM = '[types.item]\ntable = "item"\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("RESTOCK_")]:
        monkeypatch.delenv(name)
    (tmp_path / "secrets").mkdir()
    monkeypatch.setenv("RESTOCK_SECRETS_DIR", str(tmp_path / "secrets"))


def written(text):
    Path("restock.toml").write_text(text)
    return load(None)


def test_each_layer_overrides_the_one_below_and_is_named_as_the_source(monkeypatch):
    Path("secrets/restock_batch__max_size").write_text("20\n")
    Path("secrets/RESTOCK_BATCH__READ_SIZE").write_text("21")
    Path("secrets/another_programs_password").write_text("x")
    monkeypatch.setenv("RESTOCK_BATCH__READ_SIZE", "31")
    monkeypatch.setenv("RESTOCK_BATCH__DELAY_MS", "32")
    monkeypatch.setenv("RESTOCK_BATCH__WORKERS", "")
    monkeypatch.setenv("RESTOCK_KAFKA__EXTRA_TOPICS", '["a", "b"]')
    monkeypatch.setenv("RESTOCK_KAFKA__CLIENT__SASL_PASSWORD", "12345")
    monkeypatch.setenv("RESTOCK_TYPES__ITEM__DELAY_MS", "33")
    config = written(f"[batch]\nqueue_size = 10\nmax_size = 11\nread_size = 12\ndelay_ms = 13\n{ITEM}")

    shown = {
        one.key: (one.value, one.source) for one in live_settings.show(Connections(config), {"batch.delay_ms": 40})
    }
    assert shown["batch.workers"] == (5, "default")
    assert shown["batch.queue_size"] == (10, "restock.toml")
    assert shown["batch.max_size"] == (20, "secrets folder")
    assert shown["batch.read_size"] == (31, "environment")
    assert shown["batch.delay_ms"] == (40, "live")
    assert shown["kafka.extra_topics"] == (("a", "b"), "environment")
    assert shown["kafka.client.sasl.password"] == ("***", "environment")
    assert shown["types.item.delay_ms"] == (33, "environment")
    assert shown["types.item.table"] == ("item", "restock.toml")


@pytest.mark.parametrize("in_file", ['"sasl.password" = "old"', 'sasl.password = "old"'])
@pytest.mark.parametrize("secret", ["12345", '{"a": 1}', "true", "null", "pä$s #word"])
def test_a_secret_file_overrides_a_client_property_and_is_taken_as_it_is(in_file, secret):
    Path("secrets/restock_kafka__client__sasl_password").write_text(f"{secret}\n")
    Path("secrets/restock_http__token").write_text(secret)
    settings = written(f"[kafka.client]\n{in_file}\nenable.ssl.certificate.verification = false").settings
    client = {name: value.get_secret_value() for name, value in settings.kafka.client.items()}
    assert client == {"sasl.password": secret, "enable.ssl.certificate.verification": "false"}
    assert settings.http.token.get_secret_value() == secret


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[batch]\ndelay = 5", "batch.delay is not a setting. Did you mean delay_ms?"),
        ("[bacth]\ndelay_ms = 5", "bacth is not a setting. Did you mean batch?"),
        ("[batch]\ndelay_ms = -1", "batch.delay_ms: input should be greater than or equal to 0"),
        ('[batch]\ndelay_ms = "400ms"', "batch.delay_ms: input should be a valid integer"),
        ("[apply]\nworkers = 65", "apply.workers: input should be less than or equal to 64"),
        ("[apply]\nread_min = 301", "read_min is above read_max"),
        (f"{ITEM}delay_ms = 9000000000000000000", "types.item.delay_ms: input should be less"),
        (f"{ITEM}colums = []", "types.item.colums is not a setting. Did you mean columns?"),
        (f'{ITEM}[types.item.children.x]\ntable = "x"', "types.item.children.x.on: field required"),
        ('[types.Item]\ntable = "item"', "types.Item: a type's name is"),
        ('[replica]\ntypes = ["nope"]', "replica.types names nope"),
        ('[http]\nhost = "192.0.2.1"', "set http.token"),
        ("[kafka]\nreplication_factor = 2\nmin_insync_replicas = 3", "more than replication_factor"),
        ('[kafka.client]\nacks = "0"', "remove acks, which Restock sets itself"),
        ('[kafka.client]\n"bootstrap.servers" = "other:9092"', "kafka.bootstrap_servers"),
        ('[kafka]\nbootstrap_servers = ""', "kafka.bootstrap_servers"),
        ('[source]\nulr = "postgresql://u:hunter2@h/d"', "source.ulr is not a setting"),
        ('source = "postgresql://u:hunter2@h/d"', "source: it is a section; write [source] and its keys below"),
        ("[source]\nurl = hunter2", "is not valid TOML: Invalid value (at line 2, column 7)"),
        pytest.param("a = " + "[" * 5000, "is not valid TOML", id="deep"),
        pytest.param("[kafka.client" + ".a" * 3000 + "]\nb = 1", "nested too deeply", id="deep table"),
        pytest.param("a = " + "9" * 5000, "is not valid TOML", id="long number"),
        pytest.param("#" * 1_100_000, "larger than 1 MB", id="large"),
    ],
)
def test_a_mistake_is_refused_in_one_line_that_names_it(text, message):
    with pytest.raises(Refused) as refusal:
        written(text)
    assert message in str(refusal.value)
    assert "hunter2" not in str(refusal.value)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("RESTOCK_BACTH__DELAY_MS", "1", "RESTOCK_BACTH__DELAY_MS is not a setting. Did you mean batch?"),
        ("RESTOCK_BATCH__DELAY", "1", "batch.delay is not a setting"),
        ("RESTOCK_BATCH_DELAY_MS", "1", "Did you mean RESTOCK_BATCH__DELAY_MS?"),
        ("RESTOCK_BATCH__DELAY_MS", "soon", "(from: environment)"),
        ("RESTOCK_KAFKA__EXTRA_TOPICS", "a,b", "Write a list as JSON"),
        ("RESTOCK_SECRETS_DIR", "nowhere", "The secrets folder nowhere cannot be read"),
    ],
)
def test_a_wrong_variable_is_refused(monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(Refused) as refusal:
        written(ITEM)
    assert message in str(refusal.value)


def test_without_a_file_commands_say_so_unless_variables_stand_in(monkeypatch):
    # Kubernetes makes this one for a service named restock-http.
    monkeypatch.setenv("RESTOCK_HTTP_PORT", "tcp://10.0.0.1:6066")
    with pytest.raises(Refused, match=r"There is no restock.toml in .* --config FILE.*restock init"):
        load(None)
    with pytest.raises(Refused, match=r"other.toml: No such file"):
        load(Path("other.toml"))
    monkeypatch.setenv("RESTOCK_REPLICA__NAME", "east")
    assert load(None).settings.replica.name == "east"


def test_a_file_saved_on_windows_is_read():
    Path("restock.toml").write_bytes(b"\xef\xbb\xbf[batch]\r\ndelay_ms = 7\r\n")
    assert load(None).settings.batch.delay_ms == 7
    Path("restock.toml").write_text("[batch]", encoding="utf-16")
    with pytest.raises(Refused, match="Save it as UTF-8"):
        load(None)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("sqlite:///data/shop.db", "sqlite:///data/shop.db"),
        ("postgresql://ann@db:5432/shop", "postgresql://ann@db:5432/shop"),
        ("postgresql+psycopg://ann:hunter2@db/shop", "postgresql+psycopg://ann:***@db/shop"),
        ("mysql://ann:hun@ter/2@db:3306/shop", "mysql://ann:***@db:3306/shop"),
        ("postgresql://db/shop?password=hunter2", "postgresql://db/shop?***"),
        ("postgresql://db/shop?password=hun@ter2", "***"),
        ("postgresql://ann:hun?ter2@db/shop", "***"),
        ("postgresql://ann:hunter2", "***"),
        ("host=db password=hunter2", "***"),
    ],
)
def test_a_url_is_shown_without_its_password(url, shown):
    assert reference.masked_url(url) == shown


def test_config_show_prints_no_secret_and_warns_of_unwise_values(tmp_path):
    settings = {
        "kafka": {"schema_registry_url": "https://key:hunter2@registry", "client": {"sasl.password": "hunter2"}},
        "source": {"url": "postgresql://ann:hunter2@db/shop"},
        "store": {"url": "mysql://db/copy?password=hunter2"},
        "http": {"token": "hunter2"},
        "batch": {"max_size": 1001},
        "load": {"interval_ms": 99},
    }
    replica = Replica(tmp_path, "default", settings)
    text, as_json = replica.run("config", "show"), replica.run("config", "show", "--json")
    assert "hunter2" not in text.stdout + text.stderr + as_json.stdout + as_json.stderr
    assert "postgresql://ann:***@db/shop" in text.stdout
    assert json.loads(as_json.stdout)["http.token"] == {"value": "***", "source": str(replica.config), "live": False}
    assert "batch.max_size is above 1000" in text.stderr
    assert "load.interval_ms is below 100" in text.stderr
    assert written("[batch]\nmax_size = 1000\n[load]\ninterval_ms = 100").settings.warnings() == []


def test_a_live_setting_that_this_worker_cannot_use_does_not_take_the_others_with_it():
    usable = {"apply.read_min": 500, "apply.read_max": 600}
    unusable = {"batch.from_the_future": 1, "types.gone.delay_ms": 1, "batch.delay_ms": -1, "source.url": "sqlite:///x"}
    assert written(ITEM).usable_live(unusable | usable) == usable


def test_the_reference_is_current_and_explains_every_setting():
    page = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")
    assert page == settings_page(page), "Run `python -m tests.support.reference`"
    assert all(one.meaning for one in reference.flatten(written(ITEM).settings))
