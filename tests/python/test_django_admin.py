"""The project in tests/support/django_shop: its own tests, and its admin in Chromium."""

import pytest

from tests.support.browser import followed
from tests.support.cluster import connect, standby_of, value
from tests.support.django_projects import SHOP, manage, serving, signed_in
from tests.support.django_tutorial import followed_to_its_end
from tests.support.pooler import pgbouncer

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"
FURNISH = f"""
from django.contrib.auth.models import Permission, User
from django.core.management import call_command
from shop.models import Customer, Order, Product
call_command("migrate", run_syncdb=True)
User.objects.create_superuser("ann", password="ann")
viewer = User.objects.create_user("vi", password="vi", is_staff=True)
viewer.user_permissions.set(Permission.objects.filter(codename="view_product"))
tea, bakery = Product.objects.create(name={MARKUP!r}, price=4), Customer.objects.create(name="Bakery")
Order.objects.bulk_create([Order(customer=bakery, product=tea, amount=amount) for amount in (1, 2)])
"""
ON_A_STANDBY = """
import random, time, everwas
from django.core.management import call_command
from django.db import connection
from shop.test_as_of import answers, change, now
call_command("migrate", run_syncdb=True, verbosity=0)
change(chance := random.Random(1), 8)
then, expected = now(), answers()
change(chance, 8)
written = connection.cursor().execute("SELECT pg_current_wal_lsn()::text").fetchone()[0]
connection.close()
connection.settings_dict["OPTIONS"]["host"] = %r
connection.settings_dict["DISABLE_SERVER_SIDE_CURSORS"] = True
while not connection.cursor().execute("SELECT pg_last_wal_replay_lsn() >= %%s::pg_lsn", [written]).fetchone()[0]:
    time.sleep(0.01)
print(everwas.as_of(then)(answers)() == expected != answers())
"""


def test_the_projects_own_tests(new_database):
    assert "Ran 20 tests" in manage(new_database(""), "test", "--noinput", project=SHOP)


def test_as_of_on_a_standby_behind_a_pooler(own_cluster, server_folder):
    dsn = own_cluster.database()
    with standby_of(own_cluster, dsn) as copy, pgbouncer(copy, server_folder, "server_reset_query_always = 1"):
        script = ON_A_STANDBY % str(server_folder)
        assert manage(dsn, "shell", "-c", script, project=SHOP, server_side_binding=True).endswith("True\n")


def test_the_admin(new_database, browser):
    def rows():
        return db.execute("SELECT cost, amount FROM shop_product, shop_order o ORDER BY o.id").fetchall()

    manage(dsn := new_database(""), "shell", "-c", FURNISH, project=SHOP)
    with connect(dsn) as db, serving(SHOP, dsn) as address:
        page = signed_in(browser, address, "ann")
        page.goto("/admin/shop/product/1/change/")
        page.fill("#id_price", "5.50")
        page.fill("#id_order_set-0-amount", "7")
        followed(page, "[name=_continue]")
        followed(page, ".historylink")
        latest = " ".join(page.inner_text("#change-history tbody tr").split())
        for text in ["ann", "Price in euros: 4.00 → 5.50", "Changed order", "Amount: 1 → 7", MARKUP]:
            assert text in latest
        assert page.locator("#content img").count() == 0
        history = page.url
        request = followed(page, "text=The whole request").url
        page.goto(history)
        version = followed(page, "tbody tr:last-child >> text=As it was").url
        assert "4.00" in page.inner_text("#as-it-was") and page.locator("#content img").count() == 0

        viewer = signed_in(browser, address, "vi")
        for url in (history, request, version):
            viewer.goto(url)
            shown = viewer.inner_text("#content")
            assert ("4.00" in shown, "Bakery" in shown, viewer.locator("#content form").count()) == (True, False, 0)
        token = next(cookie["value"] for cookie in viewer.context.cookies() if cookie["name"] == "csrftoken")
        form = {"csrfmiddlewaretoken": token, "fingerprint": page.input_value("[name=fingerprint]")}
        assert [viewer.request.post(url, form=form).status for url in (request, version)] == [403, 403]

        db.execute("UPDATE shop_product SET cost = 6")
        assert "Nothing was changed" in followed(page, "[value=Revert]").inner_text(".messagelist")
        assert (rows(), "6.00 → 4.00" in page.inner_text("#preview")) == ([(6, 7), (6, 2)], True)
        followed(page, "[value=Revert]")
        assert rows() == [(4, 7), (4, 2)]
        page.goto(request)
        followed(page, "[value=Undo]")
        assert rows() == [(4, 1), (4, 2)]

        page.goto("/admin/shop/customer/1/delete/")
        followed(page, "#content [type=submit]")
        assert rows() == []
        for link in ["text=Deleted customers", "text=Recover", "[value=Undo]"]:
            followed(page, link)
        assert (rows(), value(db, "SELECT name FROM shop_customer")) == ([(4, 1), (4, 2)], "Bakery")


def test_the_tutorial(dsn, browser, tmp_path):
    with followed_to_its_end(tmp_path, dsn, browser) as page:
        assert page.locator("#change-history ins").all_inner_texts() == ["4.00", "40.00", "Tea", "4.00"]
