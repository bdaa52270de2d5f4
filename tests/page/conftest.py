import pytest
from playwright.sync_api import sync_playwright

LAPTOP = {"width": 1280, "height": 800}


@pytest.fixture(scope="module")
def browser(tool):
    chromium = tool("chromium", "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, tmp_path):
    """Open some HTML offline. The test fails if the page reports an error or asks for a file."""
    tab, complaints = browser.new_page(viewport=LAPTOP, offline=True), []
    tab.set_default_timeout(120_000)
    path = tmp_path / "page.html"
    tab.on("pageerror", complaints.append)
    tab.on("console", complaints.append)
    tab.on("request", lambda asked: asked.url == path.as_uri() or complaints.append(asked.url))

    def open_page(html):
        path.write_text(html, "utf-8")
        tab.goto(path.as_uri())
        frame = tab.query_selector("iframe")
        (frame.content_frame() if frame else tab).wait_for_selector("body.ready")
        return tab

    yield open_page
    tab.close()
    assert not complaints
