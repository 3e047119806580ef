"""Headless Chromium, and pages that fail their test on a console error or an outside request."""

from contextlib import contextmanager

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def open_browser(chromium):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_FLAGS)
        yield browser
        browser.close()


@contextmanager
def opened(browser, url, *, may_fail=False, **options):
    """`may_fail` is for a test that takes the server away."""
    errors = []
    home = url if url.startswith("file:") else "/".join(url.split("/")[:3]) + "/"

    def on_console(message):
        if message.type in ("error", "warning") and not (may_fail and "net::" in message.text):
            errors.append(message.text)

    with browser.new_context(**options) as context:
        context.set_default_timeout(60_000)
        page = context.new_page()
        page.on("console", on_console)
        page.on("pageerror", errors.append)
        page.on("dialog", errors.append)
        page.on("request", lambda sent: sent.url.startswith(home) or errors.append(sent.url))
        page.goto(url)
        yield page
        assert page.locator("main img, main script").count() == 0
        assert errors == []


def pairs(page, selector):
    """Each term of a description list, and its descriptions."""
    page.wait_for_selector(selector)
    script = "all => all.map(each => [...each.children].map(child => child.textContent.trim()))"
    return {term: rest for term, *rest in page.locator(f"{selector} > div").evaluate_all(script)}


def rows(page, selector):
    page.wait_for_selector(selector, state="attached")
    script = "all => all.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    return page.locator(f"{selector} tbody tr").evaluate_all(script)


def traces(page, label):
    """What Plotly has drawn in a chart."""
    plot = page.locator(f'[aria-label="{label}"] .js-plotly-plot')
    return plot.evaluate("plot => plot.data")


def figure(text):
    return None if text == "n/a" else float(text.lstrip("~≈").replace(",", ""))


def assert_shows(text, value):
    """To the last digit that it shows."""
    if value is None:
        assert text == "n/a"
        return
    digits, _, power = text.partition("e")
    unit = 10.0 ** (int(power or 0) - len(digits.partition(".")[2]))
    assert abs(figure(text) - value) <= unit * 0.5001, (text, value)
    assert unit <= max(abs(value), 1e-9) / 9 or value == 0 or isinstance(value, int)
