"""Copying a whole database, between SQLite and PostgreSQL in either direction."""

from sqlalchemy import Connection, MetaData, delete, func, insert, select, text
from sqlalchemy.exc import DBAPIError

from stoker.errors import Refused, StokerError
from stoker.store.database import cause_of, connect, describe, migrate, revision_of

_ROWS_AT_ONCE = 5000
_COUNTED_BY_THE_DATABASE = ("events", "audit", "console")


def copy_database(source: str, target: str) -> None:
    """Copies one moment of a database, in its own format, so a server may be running on it."""
    source_engine, target_engine = connect(source), connect(target)
    try:
        with source_engine.connect() as reading, target_engine.begin() as writing:
            revision = revision_of(reading)
            if revision is None:
                raise Refused(f"{describe(source)} holds no Stoker database.")
            if revision_of(writing) is not None:
                raise Refused(f"{describe(target)} is in use already. Restore into an empty one.")
            migrate(writing, describe(target), revision)
            _copy_rows(reading, writing)
    except DBAPIError as error:
        raise StokerError(f"The database could not be copied: {cause_of(error)}.") from None
    finally:
        source_engine.dispose()
        target_engine.dispose()


def _copy_rows(reading: Connection, writing: Connection) -> None:
    ours, theirs = MetaData(), MetaData()
    ours.reflect(writing)
    theirs.reflect(reading)
    tables = [table for table in ours.sorted_tables if table.name in theirs.tables]
    for table in tables:
        writing.execute(delete(table))  # the rows that a new database starts with
        found = reading.execute(select(theirs.tables[table.name])).mappings()
        for batch in found.partitions(_ROWS_AT_ONCE):
            writing.execute(insert(table), [dict(row) for row in batch])
        if table.name in _COUNTED_BY_THE_DATABASE and writing.dialect.name == "postgresql":
            counter = text(f"pg_get_serial_sequence('{table.name}', 'id')")
            writing.execute(select(func.setval(counter, func.max(table.c.id))))
