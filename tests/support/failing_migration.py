"""`python failing_migration.py error|kill STEP ARGUMENT...` runs `stoker ARGUMENT...` with a fault.

The fault comes at the migration's STEP-th write, counted from 1, or at its last if STEP is `last`.
"""

import itertools
import os
import signal
import sys

from sqlalchemy import Engine, event

from stoker.cli.main import main
from stoker.store.schema import REVISION

WRITES = ("ALTER", "CREATE", "DELETE", "DROP", "INSERT", "UPDATE")


def plant(fault, step):
    writes = itertools.count(1)

    @event.listens_for(Engine, "before_cursor_execute", retval=True)
    def strike(_connection, _cursor, statement, parameters, *_):
        is_last = statement.startswith(f"UPDATE alembic_version SET version_num='{REVISION}'")
        is_write = statement.lstrip().upper().startswith(WRITES)
        if is_write and step in (str(next(writes)), is_last and "last"):
            if fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            return "DROP TABLE a_planted_fault", ()
        return statement, parameters


if __name__ == "__main__":
    plant(sys.argv.pop(1), sys.argv.pop(1))
    sys.exit(main())
