"""Django's tutorial as a reader follows it. `make picture` runs this for its picture."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.browser import chromium, followed
from tests.support.cluster import ROOT, temporary_cluster
from tests.support.django_projects import serving, signed_in
from tests.support.manual import blocks

PAGE = "docs/tutorial-django.md"


@contextmanager
def followed_to_its_end(folder, dsn, browser):
    """Yields the browser's page. `dsn` stands for the embedded server's."""

    def run(script):
        script = script.replace("$(everwas server dsn)", '"$DATABASE_URL"')
        subprocess.run(["sh", "-ec", script], cwd=folder, env=os.environ | variables, check=True)

    variables = {"DATABASE_URL": dsn, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    _, (starting, _), (migrating, _) = blocks(PAGE, "sh")
    run(starting.replace("django-admin", "python -m django"))
    for code, _ in blocks(PAGE, "python"):
        with (folder / code.splitlines()[0].removeprefix("# ")).open("a") as file:
            file.write(code)
    run(migrating)
    with serving(folder, dsn, "mysite.settings") as address:
        page = signed_in(browser, address, "ann", viewport={"width": 1100, "height": 480})
        page.goto("/admin/shop/product/add/")
        page.fill("#id_name", "Tea")
        for price in ("4", "40"):
            page.fill("#id_price", price)
            followed(page, "[name=_continue]")
        for link in [".historylink", "tbody tr:last-child >> text=As it was", "[value=Revert]"]:
            followed(page, link)
        yield page


if __name__ == "__main__":
    with (
        temporary_cluster() as cluster,
        chromium() as running,
        tempfile.TemporaryDirectory() as place,
        followed_to_its_end(Path(place), cluster.database(), running) as last_page,
    ):
        last_page.screenshot(path=ROOT / "docs/django-history.png")
