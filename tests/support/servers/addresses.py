"""How to reach a server, whoever started it."""

import uuid
from dataclasses import dataclass

import sqlalchemy

DRIVERS = {"postgresql": "postgresql+psycopg", "mysql": "mysql+pymysql"}


@dataclass
class KafkaAddress:
    bootstrap_servers: str
    sasl_bootstrap_servers: str
    sasl_ssl_bootstrap_servers: str
    ssl_ca_location: str

    sasl_username = "restock"
    sasl_password = "test-broker-password"


@dataclass
class DatabaseAddress:
    admin_url: str

    username = "restock"
    password = "test-database-password"

    def create_database(self):
        """Make an empty database, and return its plain URL with the administrator's name and password."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        url = sqlalchemy.make_url(self.admin_url)
        engine = sqlalchemy.create_engine(
            url.set(drivername=DRIVERS[url.drivername]),
            isolation_level="AUTOCOMMIT",
            poolclass=sqlalchemy.NullPool,
        )
        with engine.connect() as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {name}")
        return url.set(database=name).render_as_string(hide_password=False)

    @classmethod
    def url_of(cls, scheme, host, port, database):
        return f"{scheme}://{cls.username}:{cls.password}@{host}:{port}/{database}"
