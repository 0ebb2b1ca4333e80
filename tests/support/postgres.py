"""A real PostgreSQL server of the tests' own, and a PgBouncer in front of it, on free ports of 127.0.0.1."""

import glob
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg

USER, PASSWORD = "tester", "s3cret-w0rd"
_AS_ROOT = os.geteuid() == 0  # which neither program allows


def find_program(name):
    """The program on PATH, or else where Debian keeps it."""
    places = [*sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True), "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join([os.environ.get("PATH", ""), *places]))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class _Service:
    """A process with a folder and a port of its own. Use it in a `with` block."""

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="loopwright-postgres-"))
        self._options = {"cwd": self.folder, "stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
        if _AS_ROOT:
            account = pwd.getpwnam("postgres")
            os.chown(self.folder, account.pw_uid, account.pw_gid)
            self._options |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        self._process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self.folder)

    def url(self, database="postgres"):
        return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def _launch(self, *command):
        with open(self.folder / "log", "a") as log:
            self._process = subprocess.Popen(command, stdout=log, **self._options)
        deadline = time.monotonic() + 60
        while True:
            try:
                return psycopg.connect(self.url()).close()
            except psycopg.OperationalError:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{(self.folder / 'log').read_text()}") from None
                time.sleep(0.03)

    def _end(self, how):
        if self._process is not None:
            self._process.send_signal(how)
            self._process.wait()
            self._process = None


class Postgres(_Service):
    """Commits survive `restart`. Only with `fsync` would they survive a power cut, and cost what they really do.

    Its collation is English, in which text does not sort as it does in Python.
    """

    def __init__(self, *, fsync=False):
        super().__init__()
        self._fsync = fsync
        self._names = (f"test{number}" for number in itertools.count())

    def start(self):
        initdb = Path(find_program("initdb")).resolve()
        if not (self.folder / "data").exists():
            (self.folder / "password").write_text(PASSWORD)
            (self.folder / "password").chmod(0o644)
            login = ["-U", USER, "--pwfile=password", "--auth=password"]
            text = ["-E", "UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en"]
            subprocess.run(
                [initdb, "--no-sync", *login, *text, "data"], check=True, stdout=subprocess.PIPE, **self._options
            )
        place = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self._launch(initdb.with_name("postgres"), *place, "-c", f"fsync={self._fsync}", "-c", "max_connections=200")

    def stop(self, *, crash=True):
        """With `crash`, stop at once, so that the next start recovers from the write-ahead log."""
        self._end(signal.SIGQUIT if crash else signal.SIGINT)

    def restart(self, *, crash=True):
        self.stop(crash=crash)
        self.start()

    def new_database(self, options=""):
        """The URL of an empty database."""
        run_sql(self.url(), f"CREATE DATABASE {(name := next(self._names))} {options}")
        return self.url(name)

    def drop_database(self, url):
        run_sql(self.url(), f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


class PgBouncer(_Service):
    """In transaction mode, with two connections to each database and otherwise its default settings."""

    def __init__(self, server):
        super().__init__()
        self._server = server

    def start(self):
        files = {
            "users": f'"{USER}" "{PASSWORD}"\n',
            "pgbouncer.ini": f"[databases]\n* = host=127.0.0.1 port={self._server.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = plain\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 2\n",
        }
        for name, text in files.items():
            (self.folder / name).write_text(text)
            (self.folder / name).chmod(0o644)
        self._launch(find_program("pgbouncer"), "pgbouncer.ini")

    def stop(self):
        self._end(signal.SIGKILL)


def run_sql(url, statement, *values):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else None
