"""Pulling from the real ActivityWatch server, and from servers that are something else."""

import socket
import subprocess
import time
import urllib.request
from contextlib import suppress

import pytest

import everwas
from everwas import Counts
from everwas.activity import pull
from tests.support.activitywatch import bucket, event, free_port
from tests.support.cluster import EVERWAS, wait_until
from tests.support.concurrency import in_background
from tests.support.data import ALWAYS, everwas_command


def test_a_pull_gives_what_the_export_gives_and_then_only_what_is_new(store, load, activitywatch):
    events = [event(n, 30.125, app="Editor", title=f"é {n}") for n in range(250)]
    activitywatch.feed(bucket(events), bucket([event(-3000, 200_000, status="not-afk")], "a b", "afkstatus"))
    assert pull(store, activitywatch.url).total == Counts(added=251)
    assert pull(store, activitywatch.url).total == Counts(already_there=2)

    activitywatch.feed(bucket([]) | {"heartbeats": [events[-1] | {"duration": 50}]})
    activitywatch.feed(bucket([event(n, 1, app="Later") for n in range(300, 450)] + [event(-9, 1, app="Behind")]))
    assert pull(store, activitywatch.url).total == Counts(added=150, grown=1, already_there=1)
    assert pull(store, activitywatch.url, everything=True).total == Counts(added=1, already_there=401)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"{activitywatch.url}/api/0/export"
    ) as answer:
        assert load(answer.read()).total == Counts(already_there=402)


def test_following_outlives_a_restart_of_either_server(own_cluster, activitywatch):
    dsn = own_cluster.installed()

    def has(count):
        with everwas.connect(dsn) as store:
            return len(list(store.list_observations(*ALWAYS))) == count

    command = [*EVERWAS, "--db", dsn, "import", activitywatch.url, "--follow", "--every", "0.1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as follower:
        try:
            activitywatch.feed(bucket([event(0, app="a")]))
            wait_until(lambda: has(1))
            activitywatch.stop()
            assert "Trying again" in follower.stderr.readline()
            own_cluster.server.stop()
            own_cluster.server.start()
            activitywatch.start()
            activitywatch.feed(bucket([event(1, app="b")]))
            wait_until(lambda: has(2))
        finally:
            follower.terminate()
    assert follower.returncode == 0


@pytest.mark.parametrize(
    "answer, said",
    [
        (b"HTTP/1.0 200 OK\r\n\r\n<html>", "does not answer as ActivityWatch"),
        (b"HTTP/1.0 200 OK\r\n\r\n[1]", "does not answer as ActivityWatch"),
        (b"HTTP/1.0 200 OK\r\n\r\n", "does not answer as ActivityWatch"),
        (b"SSH-2.0\r\n", "does not answer as ActivityWatch"),
        (b"HTTP/1.0 302 Found\r\nLocation: /elsewhere\r\n\r\n", "redirect"),
        (b"HTTP/1.0 401 No\r\n\r\n", "--api-key"),
        (None, "within 0.5 seconds"),
    ],
)
def test_another_server_gets_one_sentence(dsn, answer, said):
    def serve():
        with listener.accept()[0] as client, suppress(OSError):
            request = client.recv(9999)
            client.sendall(answer or b"HTTP/1.0 200 OK\r\n\r\n")
            while answer is None:
                client.sendall(b" ")
                time.sleep(0.1)
        return request

    with socket.create_server(("127.0.0.1", 0)) as listener:
        served, url = in_background(serve), f"http://127.0.0.1:{listener.getsockname()[1]}"
        [line] = everwas_command(dsn, "import", url, "--timeout", 0.5, "--api-key", "k", status=1).stderr.splitlines()
    assert said in line and b"Authorization: Bearer k" in served.result()


def test_a_server_that_is_down_gets_one_sentence(dsn):
    assert "cannot be reached" in everwas_command(dsn, "import", f"http://127.0.0.1:{free_port()}", status=1).stderr
    assert "write http://127" in everwas_command(dsn, "import", f"127.0.0.1:{free_port()}", status=1).stderr
