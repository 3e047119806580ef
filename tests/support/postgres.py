"""A real PostgreSQL server on loopback, from Debian's packages."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg

from broker import free_ports

PASSWORD = "p@ss/w:rd 100%"


def programs():
    return max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)


class Postgres:
    def __enter__(self):
        # It refuses to run as root, and so needs a folder that another user can reach.
        self._user = "postgres" if os.geteuid() == 0 else None
        self._home, (self.port,) = Path(tempfile.mkdtemp(prefix="postgres-")), free_ports(1)
        (self._home / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._home, self._user)
        login = ["--username=monitor", "--auth=scram-sha-256", "--pwfile=password"]
        self._run("initdb", "--no-sync", "--encoding=UTF8", "--locale=C", *login, "data")
        self._start()
        return self

    def __exit__(self, *_):
        self._stop()
        shutil.rmtree(self._home)

    @contextmanager
    def stopped(self):
        self._stop()
        try:
            yield
        finally:
            self._start()

    def connect(self, name="postgres", **options):
        return psycopg.connect(
            host="127.0.0.1",
            port=self.port,
            user="monitor",
            password=PASSWORD,
            dbname=name,
            **options,
        )

    def new_database(self):
        with self.connect(autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {(name := f'crm_{uuid.uuid4().hex[:8]}')}")
        return name

    def _start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync=off -c timezone=Asia/Tokyo"
        self._run("pg_ctl", "start", "--wait", "--pgdata=data", "--log=log", "-o", options)

    def _stop(self):
        self._run("pg_ctl", "stop", "--wait", "--pgdata=data", "--mode=fast")

    def _run(self, program, *arguments):
        command = [programs().with_name(program), *arguments]
        subprocess.run(command, cwd=self._home, user=self._user, check=True, capture_output=True)
