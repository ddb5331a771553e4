"""Stores for the crash test. Each has the numbers from 1 up, and has fsynced a number before it tells of that.

stores.py make|check|serve STORE...
"""

import http.server
import os
import random
import sqlite3
import subprocess
import sys

POSTGRES = "/opt/postgres/usr/lib/postgresql/15/bin/"


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, check=False, **options)
    if done.returncode != 0:
        sys.exit(f"{argv}: {done.stdout}{done.stderr}")
    return done.stdout.strip()


def expect(what, got, want):
    if got != want:
        sys.exit(f"{what}: {str(got)[:500]}; want {str(want)[:100]}")


class SQLite:
    """Each step also changes rows all over a database of 28 MB, and keeps their sum at zero."""

    rows = 28_000

    def __init__(self, mode):
        self.db = sqlite3.connect(f"{mode}.db", check_same_thread=False)
        self.db.executescript(f"pragma journal_mode = {mode}; pragma synchronous = full")

    def make(self):
        self.db.executescript(f"""
            create table steps (n integer primary key);
            create table accounts (id integer primary key, balance, filler);
            create index by_balance on accounts (balance);
            with recursive ids (id) as (select 1 union all select id + 1 from ids where id < {self.rows})
            insert into accounts select id, 0, randomblob(950) from ids""")

    def add(self, n):
        with self.db:
            self.db.execute("insert into steps values (?)", [n])
            for change in (n, -n, 1, -1):
                update = "update accounts set balance = balance + ?, filler = randomblob(950) where id = ?"
                self.db.execute(update, [change, random.randint(1, self.rows)])

    def check(self):
        expect("integrity_check", self.db.execute("pragma integrity_check").fetchall(), [("ok",)])
        expect("the sum", self.db.execute("select sum(balance) from accounts").fetchone(), (0,))
        return [n for (n,) in self.db.execute("select n from steps order by n")]


class Log:
    def make(self):
        open("log", "x").close()

    def add(self, n):
        with open("log", "a") as log:
            log.write(f"{n}\n")
            log.flush()
            os.fsync(log.fileno())

    def check(self):
        with open("log") as log:
            return [int(line) for line in log]


class Git:
    def git(self, *args):
        settings = ["core.fsync=all", "gc.auto=0", "user.name=test", "user.email=test@example.com"]
        return run("git", "-C", "repo", *[word for setting in settings for word in ("-c", setting)], *args)

    def make(self):
        os.mkdir("repo")
        self.git("init", "--quiet")
        self.add(0)

    def add(self, n):
        with open(f"repo/file{n % 20}", "w") as file:
            file.write(f"{n}\n" * 1000)
        self.git("add", ".")
        self.git("commit", "--quiet", "--allow-empty", "--message", str(n))
        # Git renames a reference into place after its last fsync.
        directory = os.open("repo/.git/refs/heads", os.O_RDONLY)
        os.fsync(directory)
        os.close(directory)

    def check(self):
        run("find", "repo/.git", "-name", "*.lock", "-delete")  # as after a power cut
        self.git("fsck", "--full", "--strict")
        return [int(n) for n in self.git("log", "--reverse", "--format=%s").split()][1:]


class PostgreSQL:
    """Its data is outside the workspace."""

    data = os.path.expanduser("~/pgdata")

    def __init__(self):
        self.client = None
        libraries = f"/opt/postgres/usr/lib/{os.uname().machine}-linux-gnu"
        self.env = {**os.environ, "LD_LIBRARY_PATH": libraries, "PGHOST": "127.0.0.1", "PGDATABASE": "postgres"}

    def tool(self, name, *args):
        return run(POSTGRES + name, *args, env=self.env)

    def start(self):
        run("rm", "-f", self.data + "/postmaster.pid")
        options = "-k '' -c jit=off -c shared_buffers=16MB -c recovery_init_sync_method=syncfs"
        self.tool("pg_ctl", "start", "-D", self.data, "-l", "/tmp/postgres.log", "-t", "600", "-o", options)

    def make(self):
        self.tool("initdb", "--data-checksums", "--locale=C", "--no-sync", "-D", self.data)
        self.start()
        self.tool("psql", "-c", "create extension amcheck; create table steps (n int primary key, filler text)")
        self.tool("pg_ctl", "stop", "-D", self.data)

    def add(self, n):
        if not self.client:
            argv = [POSTGRES + "psql", "-qAt", "-v", "ON_ERROR_STOP=1"]
            self.client = subprocess.Popen(argv, env=self.env, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        checkpoint = "checkpoint;" if n % 100 == 0 else ""
        insert = f"insert into steps values ({n}, repeat(md5('{n}'), 20));"
        print(insert, checkpoint, "select 'done';", file=self.client.stdin, flush=True)
        expect("psql", self.client.stdout.readline(), "done\n")

    def check(self):
        self.start()
        self.tool("pg_amcheck", "--heapallindexed", "--parent-check", "--table=steps")
        return [int(n) for n in self.tool("psql", "-At", "-c", "select n from steps order by n").split()]


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        _, store, n = self.path.split("/")
        stores[store].add(int(n))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


kinds = {
    "journal": lambda: SQLite("delete"),
    "wal": lambda: SQLite("wal"),
    "log": Log,
    "git": Git,
    "postgres": PostgreSQL,
}
stores = {name: kinds[name]() for name in sys.argv[2:]}
if sys.argv[1] == "serve":
    http.server.ThreadingHTTPServer(("127.0.0.1", 3000), Handler).serve_forever()
for name, store in stores.items():
    if sys.argv[1] == "make":
        store.make()
    else:
        numbers = store.check()
        expect(name, numbers, list(range(1, len(numbers) + 1)))
        print(len(numbers))
