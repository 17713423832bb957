"""Reports opened from disk in the system's Chromium, which is kept off the network."""

import base64
import gzip
import json
import re
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@contextmanager
def chromium(executable):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=OFFLINE)
        yield browser
        browser.close()


@contextmanager
def opened(browser, path, **options):
    """The page, ready for use. Leaving it fails on any console error, pop-up or request."""
    context = browser.new_context(**{"viewport": {"width": 1280, "height": 900}, "offline": True, **options})
    context.set_default_timeout(120_000)
    page, faults, url = context.new_page(), [], path.resolve().as_uri()
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: (faults.append(f"pop-up: {dialog.message}"), dialog.dismiss()))
    page.on("request", lambda sent: sent.url.startswith((url, "data:", "blob:")) or faults.append(sent.url))
    try:
        page.goto(url)
        if options.get("java_script_enabled", True):
            page.wait_for_selector("html.ready", state="attached")
        yield page
    finally:
        context.close()
        assert not faults, faults


def drawn(page, selector):
    """Scrolls to a chart and waits for it."""
    chart = page.locator(selector).first
    chart.scroll_into_view_if_needed()
    chart.locator(".main-svg").first.wait_for()
    return chart


def embedded(html):
    """The data that a report carries for its scripts."""
    packed = re.search(r'<script id="data"[^>]*>([^<]*)', html)[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)))
