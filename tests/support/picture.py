"""`make picture`: the README's picture, from the demo's week and the one before."""

from datetime import date, timedelta

import everwas
from everwas.activity.made_up import record_days
from tests.support.browser import chromium, opened, serving
from tests.support.cluster import ROOT, temporary_cluster

with temporary_cluster() as cluster:
    dsn = cluster.installed()
    with everwas.connect(dsn) as store:
        record_days(store, [date(2026, 9, 28) + timedelta(days) for days in range(14)], "laptop")
    with serving(dsn) as address, chromium() as browser:
        opened(browser, address, viewport={"width": 1100, "height": 860}).screenshot(path=ROOT / "docs/week.png")
