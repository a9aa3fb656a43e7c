import pytest

from tests.ui.browser import firefox


@pytest.fixture(scope="session")
def shared_browser():
    with firefox() as browser:
        yield browser


@pytest.fixture
def browser(shared_browser):
    yield shared_browser
    shared_browser.driver.get("about:blank")
    shared_browser.resize(1360, 900)
