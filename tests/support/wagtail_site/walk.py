"""An editor's walk through Wagtail's own views. It prints what each answers."""

import re
from datetime import UTC, datetime

from django.apps import apps
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection
from django.test import Client
from news.models import NewsPage
from wagtail.models import Page

import everwas


def prepare():
    call_command("migrate", verbosity=0)
    User.objects.create_superuser("ann")
    Page.objects.get(depth=2).add_child(instance=NewsPage(title="First title", slug="news"))
    tracked = {each.tracked for each in everwas.Store(connection).list_tables()}
    print(sum(f"public.{model._meta.db_table}" in tracked for model in apps.get_models()))


def walk(is_tracked):
    def visit(path, **form):
        reply = client.post(path, form) if form else client.get(path)
        assert reply.status_code == 302 or not form, path
        title = re.search("<title>(.*?)</title>", reply.text, re.DOTALL)
        print(reply.status_code, path, *title[1].split() if title and reply.status_code == 200 else ())

    client, page, then = Client(), Page.objects.get(slug="news").pk, datetime.now(UTC)
    client.force_login(User.objects.get())
    comments = {"comments-TOTAL_FORMS": 0, "comments-INITIAL_FORMS": 0}
    visit("/admin/")
    visit(f"/admin/pages/{page}/edit/", title="Second title", slug="news", **comments, **{"action-publish": "1"})
    visit("/news/")
    visit(f"/admin/pages/{page}/copy/", new_title="Copy", new_slug="copy", new_parent_page=2)
    visit(f"/admin/pages/{page + 1}/move/{page}/confirm/", confirmed=1)
    visit("/admin/redirects/add/", old_path="/old", redirect_page=page)
    visit("/admin/collections/add/", name="Photos", parent=1)
    visit("/admin/users/new/", username="bo", email="bo@example.org", first_name="B", last_name="O", groups=[1, 2],
          password1="secret", password2="secret")  # fmt: skip
    visit(f"/admin/pages/{page}/history/")
    visit("/admin/pages/search/?q=second")
    visit(f"/admin/pages/{page}/delete/", confirmed=1)
    visit("/news/")
    if is_tracked:
        with everwas.as_of(then):
            assert Client().get("/news/").text == "<title>First title</title>"
