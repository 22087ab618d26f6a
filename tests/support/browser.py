"""`everwas serve` as a process, and Debian's Chromium to look at it."""

import os
import shutil
import subprocess
from contextlib import contextmanager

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


def ranking(page, heading):
    """The names and times that a list of activity shows."""
    rows = page.locator(f"section:has(h2:has-text('{heading}')) .ranked:visible")
    return dict(
        rows.evaluate_all(
            "rows => rows.map(row => [row.firstElementChild.innerText, row.querySelector('b').innerText])"
        )
    )
