"""`everwas serve` as a process, and Debian's Chromium to look at it."""

import csv
import os
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import urlencode

import httpx2
from playwright.sync_api import sync_playwright

from tests.support.cluster import EVERWAS


@contextmanager
def serving(dsn, *options, program=EVERWAS):
    """Yields the address that it prints."""
    command = [*program, "--db", dsn, "serve", "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | {"TZ": "UTC"}) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def client(address):
    """One that has the key, for tests that need no browser."""
    made = httpx2.Client(base_url=address.partition("/?")[0], trust_env=False, timeout=30)
    made.get(address)
    return made


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        options = ["--no-proxy-server", "--disable-gpu", "--disable-software-rasterizer"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=options)


def opened(browser, address, **options):
    page = browser.new_context(base_url=address.partition("/?")[0], **options).new_page()
    page.goto(address)
    return settled(page)


def settled(page):
    page.wait_for_load_state()
    page.wait_for_selector("[aria-busy]", state="detached", strict=False, timeout=120_000)
    return page


def visit(page, path):
    page.goto(path)
    return settled(page)


def followed(page, selector):
    with page.expect_navigation():
        page.click(selector)
    return settled(page)


def texts(page, selector):
    return [text.strip() for text in page.locator(selector).all_inner_texts()]


def table(name, *conditions, **more):
    pairs = [pair for each in conditions for pair in zip(("field", "test", "value"), each, strict=True)]
    return f"/types/{name}?{urlencode([*pairs, *more.items()])}"


def column(page, no=1):
    return texts(page, f".entities td:nth-child({no})")


def downloaded(page):
    with page.expect_download() as download:
        page.click("a:text-is('CSV')")
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def ranking(page, heading):
    """The names and times that a list of activity shows."""
    rows = page.locator(f"section:has(h2:has-text('{heading}')) .ranked:visible")
    return dict(
        rows.evaluate_all(
            "rows => rows.map(row => [row.firstElementChild.innerText, row.querySelector('b').innerText])"
        )
    )
