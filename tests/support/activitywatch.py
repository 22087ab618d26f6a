"""Made-up exports, and the real ActivityWatch in a folder of its own."""

import json
import os
import socket
import subprocess
import urllib.request
from collections import defaultdict
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from everwas.activity.made_up import made_up_day
from tests.support.cluster import ROOT, wait_until
from tests.support.data import ALWAYS, at

PROGRAMS = ROOT / ".venv/activitywatch/bin"


def event(minute, duration=1, **data):
    return {"timestamp": at(minute).isoformat(), "duration": duration, "data": data}


def bucket(events, name="windows", kind="currentwindow", host="laptop"):
    return {"id": name, "type": kind, "hostname": host, "data": {}, "events": events}


def seconds(store, group_by=None, span=ALWAYS, **options):
    return {row.key: row.covered.total_seconds() for row in store.activity_report(*span, group_by, **options)}


def away(*events, host="laptop"):
    return bucket(
        [event(minute, 60 * length, status=status) for minute, length, status in events], "afk", "afkstatus", host
    )


def tabs(*events, name="aw-watcher-web-firefox", host="unknown"):
    return bucket(
        [event(minute, 60 * length, url=url) for minute, length, url in events], name, "web.tab.current", host
    )


def export(*buckets):
    return json.dumps({"buckets": {f"{n}": one for n, one in enumerate(buckets)}})


def made_up_buckets(first, days, **density):
    events = defaultdict(list)
    for day in range(days):
        for kind, start, seconds, data in made_up_day(first + timedelta(day), **density):
            events[kind].append({"timestamp": start.isoformat(), "duration": seconds, "data": data})
    return [bucket(found, f"{kind}_laptop", kind) for kind, found in events.items()]


def classes_of(categories):
    """ActivityWatch's form, in the same order. Each name has a rule's members, or a pattern that ignores case."""
    rules = {name: {"regex": r, "ignore_case": True} if isinstance(r, str) else r for name, r in categories.items()}
    return [{"name": name.split("/"), "rule": {"type": "regex"} | rule} for name, rule in rules.items()]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


class ActivityWatch:
    def __init__(self, folder):
        homes = {f"XDG_{name}_HOME": str(folder) for name in ("DATA", "CONFIG", "CACHE", "STATE")}
        self._environment = os.environ | homes | {"NO_PROXY": "127.0.0.1"}
        self._port, self._process = free_port(), None
        self.url = f"http://127.0.0.1:{self._port}"

    def start(self):
        command = [PROGRAMS / "aw-server", "--testing", "--host", "127.0.0.1", "--port", str(self._port)]
        self._process = subprocess.Popen(
            command, env=self._environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        wait_until(lambda: listens(self._port), "ActivityWatch")

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def ask(self, path, body=None, method=None):
        """Call its API, as its web interface does."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(f"{self.url}/api/0/{path}", data, {"Content-Type": "application/json"})
        request.method = method or request.get_method()
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return json.load(answer)

    def feed(self, *buckets):
        self._run(buckets, "feed", str(self._port))

    def report(self, buckets, categories, ranges, always_active=None):
        rules = {"classes": classes_of(categories), "always_active": always_active}
        return self._run({"buckets": buckets, "rules": rules, "ranges": ranges}, "report")

    def _run(self, given, *arguments):
        command = [PROGRAMS / "python", "-P", Path(__file__).with_name("with_activitywatch.py"), *arguments]
        return json.loads(
            subprocess.check_output(command, input=json.dumps(given, default=str).encode(), env=self._environment)
        )
