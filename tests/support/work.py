"""Measures work in calls and bytes. Unlike seconds, these do not depend on the machine's load."""

import cProfile
import gc
import tracemalloc
from contextlib import closing
from functools import partial

import sqlalchemy as sa


def calls(action):
    """Return how many function calls the action makes."""
    profile = cProfile.Profile()
    profile.runcall(action)
    return sum(entry.callcount for entry in profile.getstats())


def memory(action):
    """Return the bytes that the action leaves allocated, and the most that it ever had."""
    gc.collect()
    tracemalloc.start()
    try:
        action()
        gc.collect()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


_ROWS_READ = {
    "mysql": "SHOW SESSION STATUS WHERE variable_name RLIKE '^Handler_(read|icp_attempts)'",
    "postgresql": "SELECT relname, pg_stat_get_xact_tuples_returned(oid) FROM pg_class "
    "WHERE relname ~ 'scheduler'",
}
_SQLITE_STEPS_PER_ROW = 10


def rows_read(action):
    """Return about how many rows and index entries the database reads for the action."""
    counts = []

    def count(sign, connection, *_):
        driver = connection.connection.dbapi_connection
        if connection.dialect.name == "sqlite":
            driver.set_progress_handler(lambda: counts.append(1), _SQLITE_STEPS_PER_ROW)
            return
        with closing(driver.cursor()) as cursor:
            cursor.execute(_ROWS_READ[connection.dialect.name])
            counts.append(sign * sum(int(number) for _, number in cursor.fetchall()))

    listeners = {
        "before_cursor_execute": partial(count, -1),
        "after_cursor_execute": partial(count, 1),
    }
    for event, listener in listeners.items():
        sa.event.listen(sa.Engine, event, listener)
    try:
        action()
    finally:
        for event, listener in listeners.items():
            sa.event.remove(sa.Engine, event, listener)
    return sum(counts)
