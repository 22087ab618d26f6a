"""Large input, under a cap on the command's memory."""

import gzip
import resource
import subprocess

import pytest

from tests.support.cluster import EVERWAS
from tests.support.data import at, everwas_command, json_lines, thing

BUCKET = b'{"buckets": {"w": {"id": "w", "type": "currentwindow", "hostname": "h", "events": ['
EVENT = b'{"timestamp": "2026-03-01T12:00:00Z", "duration": '


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))


@pytest.mark.parametrize(
    "command, head, filler, cause",
    [
        ("import", BUCKET + EVENT + b'1, "data": {"title": "', b"x", "over 16 MiB"),
        ("import", BUCKET + EVENT, b"1", "over 16 MiB"),
        ("import", BUCKET + EVENT, b"[", "10,000 levels"),
        ("import", b'{"entityId": "', b"x", "over 16 MiB"),
        ("import", b"timestamp,duration,title\n2026-03-01T12:00:00Z,1,", b"x", "over 16 MiB"),
        ("restore", b'{"record": "', b"x", "Line 1 is over 128 MiB"),
    ],
    ids=["string", "number", "nesting", "line", "cell", "record"],
)
@pytest.mark.slow
def test_a_small_gzip_that_holds_600_megabytes(dsn, tmp_path, command, head, filler, cause):
    (tmp_path / "big.gz").write_bytes(gzip.compress(head) + gzip.compress(filler * 10**6) * 600)
    assert cause in everwas_command(dsn, command, tmp_path / "big.gz", status=1, preexec_fn=capped).stderr


@pytest.mark.parametrize("member", [b"duration", b"timestamp", b"data"])
def test_a_deeply_nested_member_refuses_only_its_event(dsn, member):
    deep = EVENT + b'1, "%b": %b1%b}, ' % (member, b'{"a":' * 3000, b"}" * 3000)
    [counts] = json_lines(dsn, "import", "-", input=(BUCKET + deep + EVENT + b"1}]}}}").decode(), status=1)
    assert (counts["added"], counts["refused"]) == (1, 1)


def test_one_large_content_that_is_observed_many_times(dsn, store):
    small, large, batch = thing(store), thing(store, name="x" * 10**6), store.batch()
    for n in range(1000):
        batch.observe(small.version_id, (small if n < 300 else large).version_id, at(n))
    batch.submit()
    assert len(json_lines(dsn, "observations", at(300).isoformat(), "--limit", "1", preexec_fn=capped)) == 1
    command = [*EVERWAS, "--db", dsn, "observations", "all", "--json", "--limit", "1000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=capped) as process:
        sizes = [len(process.stdout.readline()) > 10**6 for _ in range(330)]
        process.stdout.close()
    assert sizes == [False] * 300 + [True] * 30
