"""A real Firefox, and `berth ui` as a process for it to look at."""

import json
import os
import re
import socket
import subprocess
from contextlib import contextmanager
from unittest import mock

from selenium import webdriver
from selenium.webdriver.common.by import By

from scheduler.sandbox import tool, wait_until
from scheduler.sandbox.processes import free_port
from tests.live import BERTH

TIMEOUT_SECONDS = 40

_RECORD_ERRORS = """
window.errors = [];
for (const name of ["error", "unhandledrejection", "securitypolicyviolation"])
  addEventListener(name, (event) => errors.push(String(event.message ?? event.reason ?? event.violatedDirective)));
"""


@contextmanager
def firefox(*, dark=False):
    prefix = tool("firefox").parent.parent
    options = webdriver.FirefoxOptions()
    options.binary_location = str(prefix / "bin/FirefoxApp/firefox")
    options.add_argument("-headless")
    options.enable_bidi = True
    with socket.socket() as nowhere:
        # Whatever Firefox wants from its makers goes to a port that refuses it. Loopback is never proxied.
        nowhere.bind(("127.0.0.1", 0))
        preferences = {"network.proxy.type": 1, "network.proxy.failover_direct": False}
        for scheme in ("http", "ssl"):
            preferences[f"network.proxy.{scheme}"], preferences[f"network.proxy.{scheme}_port"] = nowhere.getsockname()
        preferences |= {
            "network.proxy.allow_bypass": False,
            "network.trr.mode": 5,
            "datareporting.policy.dataSubmissionEnabled": False,
            "toolkit.telemetry.enabled": False,
            "layout.css.prefers-color-scheme.content-override": 0 if dark else 1,
        }
        for name, value in preferences.items():
            options.set_preference(name, value)
        env = os.environ | {"LD_LIBRARY_PATH": str(prefix / "lib"), "FONTCONFIG_PATH": str(prefix / "etc/fonts")}
        service = webdriver.FirefoxService(str(tool("geckodriver")), port=free_port(), env=env)
        # geckodriver has no such route, and Selenium leaves its refusal unclosed, which Python 3.14 warns of.
        service.send_remote_shutdown_command = lambda: None
        quiet = {"SE_OFFLINE": "true", "SE_AVOID_STATS": "true", "no_proxy": "localhost,127.0.0.1"}
        with mock.patch.dict(os.environ, quiet):
            driver = webdriver.Firefox(options, service)
        try:
            yield Browser(driver)
        finally:
            driver.quit()


class Browser:
    def __init__(self, driver):
        self.driver, self.run = driver, driver.execute_script
        self.resize(1360, 900)

    def resize(self, width, height):
        """Of the page, since a window cannot be as narrow as a phone."""
        context, viewport = self.driver.current_window_handle, {"width": width, "height": height}
        self.driver.browsing_context.set_viewport(context=context, viewport=viewport)

    def open(self, url):
        self.driver.get("about:blank")
        self.driver.get(url)
        self.run(_RECORD_ERRORS)
        return self

    def settle(self):
        """Wait until every answer is drawn."""
        drawn = "return errors.length || document.querySelector('h1, .empty') && !document.querySelector('.loading')"
        self.until(lambda: self.run(drawn), "the page to be drawn")
        assert self.run("return window.errors") == []
        return self

    def until(self, condition, what):
        return wait_until(condition, what, timeout=TIMEOUT_SECONDS)

    def texts(self, selector):
        found = self.run("return [...document.querySelectorAll(arguments[0])].map((e) => e.innerText)", selector)
        return [" ".join(text.split()) for text in found]

    def text(self, selector="main"):
        return " ".join(self.texts(selector))

    def wait_for(self, words, selector="main"):
        self.until(lambda: words in self.text(selector), f"{words!r} in {selector}")

    def cells(self, selector=""):
        """What each node of the map says, by name."""
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => [e.dataset.node, e.ariaLabel])"
        return {name: label[len(name) + 2 :] for name, label in self.run(script, f"button.cell{selector}")}

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def click(self, selector, words=""):
        index = next(index for index, text in enumerate(self.texts(selector)) if words in text)
        self.driver.find_elements(By.CSS_SELECTOR, selector)[index].click()
        self.driver.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")  # After hashchange.
        return self.settle()

    def press(self, *keys):
        webdriver.ActionChains(self.driver, duration=0).send_keys(*keys).perform()


@contextmanager
def served(folder, *flags):
    """Yields the process, with its `url`. A flag that is a list of objects becomes `-f FILE`."""
    arguments = []
    for flag in flags:
        if isinstance(flag, list):
            (folder / "cluster.json").write_text(json.dumps(flag))
        arguments += ["-f", folder / "cluster.json"] if isinstance(flag, list) else [flag]
    command, log = [*BERTH, "ui", "--listen-address=127.0.0.1:0", *map(str, arguments)], folder / "ui.log"
    env = os.environ | {"KUBECONFIG": os.devnull}
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors, env=env) as process:
        try:
            listening = lambda: re.search(r"Listening on (\S+)/\n", log.read_text())  # noqa: E731
            wait_until(lambda: listening() or process.poll() is not None, "berth ui", timeout=TIMEOUT_SECONDS)
            assert listening(), log.read_text()
            process.url = listening()[1]
            yield process
        finally:
            process.terminate()
    assert "Traceback" not in log.read_text(), log.read_text()
