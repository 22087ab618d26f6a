import functools
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from psycopg.conninfo import conninfo_to_dict

import everwas
from everwas.embedded.places import server_user
from tests.support.activitywatch import ActivityWatch
from tests.support.browser import chromium
from tests.support.cluster import connect, temporary_cluster
from tests.support.installers import start_installer
from tests.support.pgtap import load_pgtap
from tests.support.plain_sql import call, one
from tests.support.releases import next_release, released
from tests.support.tables import POLICIES

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_itemcollected(item):
    # The store treats this level as it does REPEATABLE READ.
    if hasattr(item, "callspec") and item.callspec.params.get("isolation") == "serializable":
        item.add_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def _no_store_of_the_user(tmp_path_factory):
    os.environ["EVERWAS_DB"] = str(tmp_path_factory.mktemp("default") / "store")


@pytest.fixture(scope="session")
def cluster():
    thrifty = {"fsync": "off", "full_page_writes": "off", "shared_buffers": "48MB", "max_wal_size": "64MB"}
    with temporary_cluster(autovacuum="off", **thrifty) as running:
        yield running


@pytest.fixture(scope="session")
def template(cluster):
    return conninfo_to_dict(cluster.installed())["dbname"]


@pytest.fixture
def new_database(cluster, template):
    """Makes databases for this test: by default with an empty store."""
    made = []

    def make(options=f"TEMPLATE {template} STRATEGY FILE_COPY"):
        made.append(cluster.database(options))
        return made[-1]

    yield make
    for dsn in made:
        cluster.drop(dsn)


@pytest.fixture
def dsn(new_database):
    return new_database()


@pytest.fixture
def db(dsn):
    with connect(dsn) as connection:
        yield connection


@pytest.fixture
def store(dsn):
    with everwas.connect(dsn) as opened:
        yield opened


@pytest.fixture(params=["serial", "parallel"])
def mode(request, store):
    store.set_writers(request.param)
    return request.param


@pytest.fixture
def tables(db):
    """A connection to a store that must be sound in the end."""
    yield db
    db.execute("RESET ALL; RESET ROLE")
    assert call(db, "verify") == []


@pytest.fixture
def policies(tables):
    tables.execute(POLICIES)
    assert one(tables, "track_table", "policies") == 2
    return tables


@pytest.fixture
def file(tmp_path):
    def write(content, name="file"):
        (tmp_path / name).write_bytes(content.encode(errors="surrogatepass") if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def load(store, file):
    return lambda content, name="file", **options: everwas.import_file(store, file(content, name), **options)


@pytest.fixture
def activitywatch(tmp_path):
    server = ActivityWatch(tmp_path / "activitywatch")
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def server_folder():
    """A folder that belongs to the user that servers run as."""
    with tempfile.TemporaryDirectory(prefix="everwas-test-") as folder:
        os.chown(folder, server_user(), -1)
        yield Path(folder)


@pytest.fixture
def own_cluster():
    """A server that the test may stop or crash."""
    with temporary_cluster() as running:
        yield running


@pytest.fixture(scope="session")
def pgtap_connection(cluster, template):
    """Replaces the plugin's fixture, which skips the tests when it has no connection."""
    with connect(cluster.database(f"TEMPLATE {template}")) as connection:
        load_pgtap(connection)
        yield connection


@pytest.fixture
def installer(cluster):
    return functools.partial(start_installer, cluster)


@pytest.fixture(scope="session")
def release_of(tmp_path_factory):
    """Gives the folder of the release that has a format."""
    return functools.cache(lambda format_no: released(tmp_path_factory.mktemp(f"format-{format_no}"), format_no))


@pytest.fixture(scope="session")
def format_1(release_of):
    return release_of(1)


@pytest.fixture(scope="session")
def converting(tmp_path_factory):
    return next_release(tmp_path_factory.mktemp("converting"))


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    """A next release that converts no data."""
    return next_release(tmp_path_factory.mktemp("plain"), converts=False)
