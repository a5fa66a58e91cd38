import pytest

from tests.programs import program


@pytest.fixture(scope="package")
def browser():
    from playwright.sync_api import sync_playwright

    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Opens a page far from UTC. The test fails if a script does, or if the page fetches anything."""
    contexts, complaints = [], []

    def visit(path, is_phone=False):
        size = {"width": 360, "height": 740} if is_phone else {"width": 1300, "height": 1400}
        options = {"viewport": size, "is_mobile": is_phone, "has_touch": is_phone}
        contexts.append(browser.new_context(offline=True, timezone_id="Asia/Kathmandu", **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", complaints.append)
        page.on("dialog", complaints.append)
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        page.on("request", lambda request: request.url != path.as_uri() and complaints.append(request.url))
        page.goto(path.as_uri())
        assert not complaints
        page.wait_for_selector("#status", state="detached")
        return page

    yield visit
    for context in contexts:
        context.close()
    assert complaints == []
