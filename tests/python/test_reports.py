"""What the person was doing: gaps, away time, sites and categories."""

import csv
import io
from datetime import date, timedelta

import pytest

import everwas
from everwas.activity.made_up import record_days
from tests.support.activitywatch import away, bucket, event, export, seconds, tabs
from tests.support.cluster import buffers
from tests.support.data import ALWAYS, at, everwas_command, json_lines


def test_gaps_are_met_in_the_middle_whatever_the_range(store, load):
    load(
        export(bucket([event(n * 4 / 60, 3, app="Term", title=f"{n}") for n in range(10)] + [event(1, 1, app="Late")]))
    )
    assert seconds(store, "app") == {"Term": 39, "Late": 1}
    [period] = store.activity_periods(at(3.25 / 60), at(3.5 / 60))
    assert (period.title, period.start_at, period.end_at) == ("0", at(3.25 / 60), at(3.5 / 60))


def test_only_a_devices_own_away_status_counts(dsn, store, load):
    load(
        export(
            bucket([event(0, 3600, app="Player")], host="desk"),
            away((0, 60, "afk"), host="desk"),
            bucket([event(0, 3600, app="Editor"), event(24 * 60, 60, app="Editor")]),
            away((0, 60, "not-afk")),
            bucket([event(0, 60, app="Maps")], "aw-watcher-android-test", host="unknown"),
            away((0, 1, "afk"), host="unknown"),
            bucket([event(0, 30, app="Reader")], host="tablet"),
        )
    )
    assert seconds(store, "app") == {"Editor": 3600, "Maps": 60, "Reader": 30}
    assert seconds(store) == {None: 3600}
    assert seconds(store, device="tablet") == {None: 30}
    assert "laptop has windows on 2026-03-02," in everwas_command(dsn, "report", "2026-03").stderr


def test_a_site_counts_while_its_browser_is_in_front_and_someone_is_there(store, load):
    windows = [
        event(0, 1800, app="firefox"),
        event(30, 600, app="Editor"),
        event(40, 60, app="Safari", url="http://own.example"),
    ]
    load(
        export(
            bucket(windows),
            away((0, 10, "not-afk"), (10, 20, "afk"), (30, 30, "not-afk")),
            tabs((0, 45, "https://me@WWW.News.example:8/a")),
            tabs((0, 45, "https://other.example/"), name="aw-watcher-web-chrome"),
        )
    )
    assert seconds(store, "domain") == {"news.example": 600, None: 600, "own.example": 60}


def test_which_bucket_serves_which_browser(store, load):
    served = {
        "chrome": ["Google_Chrome", "com.google.ChromeDev", "Chromium-browser", "Brave Browser Nightly", "Arc"],
        "firefox": ["Nightly", "io.gitlab.librewolf-community", "app.zen_browser.zen", "floorp.exe"],
        "edge": ["msedge.exe", "com.microsoft.EdgeDev"],
        "thorium": ["Thorium-browser"],
        None: ["Orion", "Ledger", "Archive Manager", "Zenity"],
    }
    apps = [app for each in served.values() for app in each]
    buckets = [tabs((0, 60, f"https://{name}/"), name=f"aw-watcher-web-{name}_laptop") for name in served if name]
    load(export(bucket([event(n, 30, app=app) for n, app in enumerate(apps)]), *buckets))
    assert [(p.app, p.domain) for p in store.activity_periods(*ALWAYS)] == [
        (app, name) for name, each in served.items() for app in each
    ]


def test_a_browsers_own_bucket_takes_over_from_its_first_event(store, load):
    chrome = tabs((0, 30, "https://before/"), name="aw-watcher-web-chrome", host="laptop")
    load(export(bucket([event(0, 1800, app="com.brave.Browser")]), chrome))
    assert seconds(store, "domain") == {"before": 1800}
    load(export(tabs((10, 5, "https://after/"), name="aw-watcher-web-brave-synced-from-laptop")))
    assert seconds(store, "domain") == {"before": 600, "after": 300, None: 900}


def test_the_deepest_category_wins_and_an_unusable_one_is_ignored(store, load):
    load(
        export(bucket([event(n, 30, app="Editor", title=title) for n, title in enumerate(["ÄRZTE x", "a", "ab", "z"])]))
    )
    for rule in [
        ("Work", "editor"),
        ("Work/A", r"\ba"),
        ("Work/B", "b$"),
        ("Health/Docs/All", "ärzte"),
        ("Work/Z", "Z", False),
    ]:
        store.add_category(*rule)
    expected = {"Health/Docs/All": 30, "Work/A": 30, "Work/B": 30, "Work": 30}
    assert seconds(store, "category") == expected
    assert (seconds(store, category="Work"), seconds(store, category="Wor")) == ({None: 90}, {})
    with pytest.raises(everwas.Invalid, match=r"a\("):
        store.add_category("Broken", "a(")
    store.create_entity("activity-categories", {"name": "Broken", "pattern": "a("})
    warnings = []
    assert seconds(store, "category", on_warning=warnings.append) == expected
    assert ["Broken" in warning for warning in warnings] == [True]


def test_the_report_on_the_command_line(dsn, store, load):
    assert "no activity yet" in everwas_command(dsn, "report").stderr
    load(export(bucket([event(0, 5400, app="=cmd()", title="\x1b[31m"), event(-7 * 24 * 60, 1800, app="Old")])))
    assert "laptop has activity from 2026-02-22 to 2026-03-01" in everwas_command(dsn, "report").stderr
    glance = everwas_command(dsn, "report", "2026-W09").stdout
    assert "1:30 hours" in glance and "Sun 01 Mar" in glance and len(glance.splitlines()) < 32
    compared = everwas_command(dsn, "report", "2026-W09", "--by", "app", "--compare").stdout.split()
    assert compared[compared.index("Old") :][:4] == ["Old", "0:00", "0:30", "-0:30"]
    assert "\x1b" not in everwas_command(dsn, "report", "all", "--by", "title", "--bucket", "month").stdout
    assert list(csv.reader(io.StringIO(everwas_command(dsn, "report", "2026-03", "--by", "app", "--csv").stdout))) == [
        ["start", "app", "hours", "seconds"],
        ["2026-03-01 00:00:00", "'=cmd()", "1.5", "5400.0"],
    ]
    assert [row["covered"] for row in json_lines(dsn, "report", "2026", "--bucket", "day")] == [1800, 5400]
    assert "domain" in everwas_command(dsn, "report", "--by", "site", status=1).stderr


def test_search_takes_plain_text_in_any_case(dsn, store, load):
    titles = ["Ärzte 100%", 'a "ä" \\ .*', "ärzte", "title"]
    load(export(bucket([event(n, 30, app="x", title=title) for n, title in enumerate(titles)])))
    for text, found in [("ÄRZTE", [2, 0]), ("%", [0]), ('"Ä" \\ .*', [1]), ("title", [3]), ("app", [])]:
        assert [row.content["title"] for row in store.search_activity(text, page_size=1)] == [titles[n] for n in found]
    assert "0:00:30  laptop  x · ärzte" in everwas_command(dsn, "search", "ärzte").stdout
    assert (
        everwas_command(dsn, "search", "100", "--csv").stdout.splitlines()[1]
        == "2026-03-01 12:00:00,30.0,laptop,x,Ärzte 100%,"
    )


def test_search_keeps_to_a_device_and_to_a_whole_name(store, load):
    sites = [(0, 1, "https://www.x.com/a"), (1, 1, "https://netflix.com/"), (2, 1, "https://a.org/?x.com")]
    desk = bucket([event(3, app="x.com", title="Mail"), event(4, app="Mail", title="mail")], host="desk")
    desk["events"].append(event(1, 120, app="Firefox"))
    load(export(bucket([event(5, app="Mail", title="x.com")]), desk, tabs(*sites)))
    for text, only, minutes in [
        ("x.com", {"device": "desk"}, [3, 2, 1]),
        ("x.com", {"exactly_in": "domain"}, [0]),
        ("Mail", {"exactly_in": "title"}, [3]),
        ("Mail", {"exactly_in": "app"}, [5, 4]),
        ("Mail", {"exactly_in": "app", "device": "laptop"}, [5]),
    ]:
        assert [row.start_at for row in store.search_activity(text, page_size=1, **only)] == list(map(at, minutes))
    with pytest.raises(everwas.Invalid, match="app, title or domain"):
        store.search_activity("x", exactly_in="url").page()
    with pytest.raises(everwas.NotFound, match="phone"):
        store.search_activity("x", device="phone").page()


def test_periods_keep_to_a_category_and_those_below_it(store, load):
    load(export(bucket([event(n, 30, app=app) for n, app in enumerate("abcd")])))
    for name, pattern in [("Work", "a"), ("Work/Acme", "b"), ("Workshop", "c")]:
        store.add_category(name, pattern)
    for category, apps in [("Work", "ab"), ("", "d"), (None, "abcd")]:
        assert [row.app for row in store.activity_periods(*ALWAYS, category=category)] == list(apps)


def test_older_commands_know_devices_and_say_what_there_is(dsn, load):
    load(export(bucket([event(0, 7200, app="a")]), bucket([event(0, 60, app="b")], host="desk")))
    assert [row["covered"] for row in json_lines(dsn, "summary", "app-windows", "all", "--observer", "desk")] == [60]
    assert "desk, laptop" in everwas_command(dsn, "observations", "--observer", "x", status=1).stderr
    assert "/app, /extra, /title" in everwas_command(dsn, "summary", "app-windows", "all", "--by", "/site").stderr
    assert "from 2026-03-01" in everwas_command(dsn, "observations", "2020").stderr
    shown = everwas_command(dsn, "forget", "2026-03-01 12:30", "2026-03-01 13:00", "--dry-run").stdout
    assert all(part in shown for part in ['"app":"a"', "at 2026-03-01 12:00:00", "until 2026-03-01 14:00:00"])


def test_a_day_a_search_and_the_devices_cost_the_same_in_ten_times_the_days(db, store):
    questions = ["activity_report('2026-03-02', '2026-03-03', 'category')", "search_activity('e', page_size => 50)"]
    costs = []
    for days in (range(2), range(2, 20)):
        record_days(store, [date(2026, 3, 2) + timedelta(day) for day in days], "laptop")
        db.execute("VACUUM ANALYZE")
        costs.append([buffers(db, f"SELECT * FROM everwas.{asked}") for asked in [*questions, "activity_observers()"]])
    assert all(large < 2 * small for small, large in zip(*costs, strict=True)), costs
