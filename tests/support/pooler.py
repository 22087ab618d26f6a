"""A real PgBouncer."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from everwas.embedded.places import server_user
from tests.support.cluster import wait_until


def _is_listening(path):
    """A socket's file is there a moment earlier."""
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


@contextmanager
def pgbouncer(dsn, folder, settings):
    """Yields the DSN that leads through it, in transaction mode."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "PgBouncer is not installed (Debian: apt install pgbouncer)"
    address = conninfo_to_dict(dsn)
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host={address['host']} port={address['port']} user={address['user']}\n"
        f"[pgbouncer]\nunix_socket_dir = {folder}\nlisten_port = 5432\nauth_type = any\n"
        f"pool_mode = transaction\n{settings}\n"
    )
    with subprocess.Popen([program, "-q", folder / "pgbouncer.ini"], user=server_user()) as pooler:
        try:
            wait_until(lambda: _is_listening(folder / ".s.PGSQL.5432"), "PgBouncer")
            yield make_conninfo(dsn, host=folder)
        finally:
            pooler.kill()
