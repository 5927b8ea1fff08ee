"""Opening the database, and bringing it up to date."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    create_engine,
    event,
    insert,
    inspect,
    make_url,
    text,
)
from sqlalchemy.exc import DBAPIError

from stoker.errors import StokerError
from stoker.home import is_on_network
from stoker.model.queues import DEFAULT_QUEUE, Queue
from stoker.store import schema
from stoker.store.rows import queue_row
from stoker.store.schema import REVISION

MIGRATIONS = Path(__file__).with_name("migrations")


def is_postgres(location: str) -> bool:
    """A location is a PostgreSQL URL, or the path of an SQLite file."""
    return location.startswith(("postgresql://", "postgres://", "postgresql+psycopg://"))


def describe(location: str) -> str:
    """The database's location, without any password."""
    if not is_postgres(location):
        return location
    return make_url(location).set(query={}).render_as_string(hide_password=True)


def cause_of(error: DBAPIError) -> str:
    return " ".join(str(error.orig).split())[:300]


def connect(location: str) -> Engine:
    return _postgres_engine(location) if is_postgres(location) else _sqlite_engine(location)


def open_database(location: str) -> Engine:
    engine = connect(location)
    try:
        with _changing_tables(engine) as connection:
            if inspect(connection).get_table_names():
                migrate(connection, describe(location))
            else:
                _create(connection)
    except DBAPIError as error:
        raise cannot_open(location, error) from None
    return engine


@contextmanager
def _changing_tables(engine: Engine) -> Iterator[Connection]:
    """One transaction. SQLite alters a table by copying it, which foreign keys would forbid."""
    with engine.connect() as connection:
        driver = connection.connection.driver_connection
        if isinstance(driver, sqlite3.Connection):
            connection.detach()  # It is closed afterwards, and not used again without them.
            driver.execute("PRAGMA foreign_keys=OFF")
        with connection.begin():
            yield connection


def cannot_open(location: str, error: DBAPIError) -> StokerError:
    advice = (
        "Check database_url, and that PostgreSQL is running."
        if is_postgres(location)
        else "If the disk is full, make room. If the file is damaged, restore a backup, or move "
        "it away to start with an empty queue."
    )
    return StokerError(
        f"Cannot open the database {describe(location)}: {cause_of(error)}. {advice}"
    )


def revision_of(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return str(connection.scalar(text("SELECT version_num FROM alembic_version")))


def _create(connection: Connection) -> None:
    """Makes the tables as the migrations would, so that a first command need not load Alembic."""
    schema.metadata.create_all(connection)
    first = {"id": os.urandom(8).hex(), "epoch": 0, "last_expired_job_id": 0}
    connection.execute(insert(schema.deployment), first)
    connection.execute(insert(schema.queues), queue_row(Queue(id=1, name=DEFAULT_QUEUE)))
    connection.exec_driver_sql("CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY)")
    connection.execute(text("INSERT INTO alembic_version VALUES (:last)"), {"last": REVISION})


def _postgres_engine(location: str) -> Engine:
    schema.prepare_for_postgres()
    try:
        return create_engine(
            make_url(location).set(drivername="postgresql+psycopg"),
            isolation_level="REPEATABLE READ",  # A reader then sees one moment, as in SQLite.
            pool_pre_ping=True,
            connect_args={"connect_timeout": 5, "tcp_user_timeout": 5000},
        )
    except ImportError:
        raise StokerError(
            "database_url names PostgreSQL, which needs Stoker's `postgres` extra. "
            "From a clone of Stoker: pip install '.[postgres]'"
        ) from None


def _sqlite_engine(path: str) -> Engine:
    engine = create_engine(URL.create("sqlite", database=path), connect_args={"timeout": 30})
    journal = "TRUNCATE" if is_on_network(path) else "WAL"  # WAL needs shared memory

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None
        for pragma in (f"journal_mode={journal}", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    # Left to itself, sqlite3 begins no transaction for a schema change or a read.
    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    return engine


def migrate(connection: Connection, path: str, target: str = REVISION) -> None:
    revision = revision_of(connection)
    if revision == target:
        return
    if revision is not None and revision > REVISION:
        raise StokerError(
            f"{path} was written by a newer Stoker (format {revision}; this one reads up to "
            f"{REVISION}). Upgrade Stoker, or set STOKER_HOME to another folder."
        )

    # Imported late, as most starts do not need it and it is large.
    from alembic.command import upgrade
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    upgrade(config, target)
