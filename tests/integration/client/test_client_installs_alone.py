import sys
import sysconfig
import zipfile
from importlib.metadata import distribution
from pathlib import Path

from tests.integration.client.examples import ROOT, run

APPLICATION = """
import importlib.util, sys
import db, schemas
from restock_client import Publisher

for absent in ("faust", "sqlalchemy", "avro", "pipeline", "agents", "topics"):
    assert importlib.util.find_spec(absent) is None, absent
Publisher(sys.argv[1], prefix=sys.argv[2]).publish(schemas.TYPE, db.KEY, "create", sync=True)
"""


def test_the_client_ships_the_schema_of_the_service():
    shipped = ROOT / "client/src/restock_client/cache_message.avsc"
    assert shipped.read_bytes() == (ROOT / "schemas/cache_message.avsc").read_bytes()


def test_the_wheel_works_in_an_application_with_its_own_db_and_schemas(topic, tmp_path):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT / "client")
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"restock_client"}
    assert "restock_client/py.typed" in names

    # A new environment gets the two dependencies from this one, so that pip needs no network.
    environment = tmp_path / "environment"
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))
    for dependency in map(distribution, ("confluent-kafka", "fastavro")):
        for entry in {file.parts[0] for file in dependency.files} - {".."}:
            (packages / entry).symlink_to(dependency.locate_file(entry))
    python = environment / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", wheel, cwd=tmp_path)

    application = tmp_path / "application"
    for package, text in {"db": "KEY = 7", "schemas": "TYPE = 'note'"}.items():
        (application / package).mkdir(parents=True)
        (application / package / "__init__.py").write_text(text)
    (application / "main.py").write_text(APPLICATION)
    run(python, "-E", "main.py", topic.servers, topic.prefix, cwd=application)

    assert topic.changes() == [("note", "7", "create", None, False)]
