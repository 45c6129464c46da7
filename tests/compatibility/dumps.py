"""Saves a database as its engine's own SQL, and restores it with no client program."""

import os
import re
import sqlite3
import subprocess
from contextlib import closing

import sqlalchemy as sa

# Comments, session settings and psql's commands. They name the machine or the tool's version.
_NOISE = re.compile(r"^(--|/\*|\\|SET |SELECT pg_catalog\.).*\n|^\n", re.MULTILINE)


def dump(url):
    url = sa.make_url(url)
    if url.get_backend_name() == "sqlite":
        with closing(sqlite3.connect(url.database)) as connection:
            [mode] = connection.execute("PRAGMA journal_mode").fetchone()
            return "\n".join([f"PRAGMA journal_mode = {mode};", *connection.iterdump(), ""])
    if url.get_backend_name() == "postgresql":
        command = ["pg_dump", "--inserts", "--no-owner", "--no-privileges", "--encoding=UTF8"]
        command += [f"--username={url.username}"]
    else:
        command = ["mariadb-dump", "--compact", "--skip-extended-insert", f"--user={url.username}"]
        command += ["--default-character-set=utf8mb4"]
    command += [f"--host={url.host}", *([f"--port={url.port}"] if url.port else []), url.database]
    password = dict.fromkeys(["PGPASSWORD", "MYSQL_PWD"], url.password) if url.password else {}
    return _NOISE.sub("", subprocess.check_output(command, env=os.environ | password).decode())


def restore(script, url):
    engine = sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
    with engine.connect().execution_options(no_parameters=True) as connection:
        for statement in script.split(";\n")[:-1]:
            connection.exec_driver_sql(statement)
