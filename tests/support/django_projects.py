"""Running the Django projects in this folder. Django's settings are global, so each run has a process."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager

from tests.support.browser import followed
from tests.support.cluster import ROOT, wait_until

PROJECT, SHOP = ROOT / "tests/support/django_project", ROOT / "tests/support/django_shop"


def environment(dsn, **options):
    own = {"DSN": dsn, "DATABASE_URL": dsn, "OPTIONS": json.dumps(options), "DJANGO_SETTINGS_MODULE": "settings"}
    return os.environ | own


def manage(dsn, *arguments, status=0, project=PROJECT, **options):
    command = [sys.executable, "-m", "django", *arguments]
    done = subprocess.run(command, cwd=project, env=environment(dsn, **options), capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@contextmanager
def serving(project, dsn, settings="settings"):
    """Yields the address of Django's development server."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def is_listening():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [sys.executable, "-m", "django", "runserver", "--noreload", f"--settings={settings}", str(port)]
    with subprocess.Popen(command, cwd=project, env=environment(dsn)) as server:
        try:
            wait_until(is_listening, "Django's server")
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def signed_in(browser, address, name, **options):
    """A page of the admin, for a user whose password is their name."""
    page = browser.new_context(base_url=address, **options).new_page()
    page.goto("/admin/")
    page.fill("#id_username", name)
    page.fill("#id_password", name)
    return followed(page, "[type=submit]")
