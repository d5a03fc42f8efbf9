"""Opens a page in headless Chromium."""

import contextlib
import json
import os
import shutil
from pathlib import Path

from selenium import webdriver
from support import need

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    " --disable-component-update --disable-dev-shm-usage --window-size=1100,1500"
)


@contextlib.contextmanager
def opened(page):
    """It must load with no console message, no request and no broken picture, and fit the window."""
    need("chromium", "chromedriver")
    options, address = webdriver.ChromeOptions(), Path(page).absolute().as_uri()
    options.binary_location = shutil.which("chromium")
    for flag in (
        *FLAGS.split(),
        "--host-resolver-rules=MAP * ~NOTFOUND",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        browser.get(address)
        events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
        sent = [event["params"] for event in events if event["method"] == "Network.requestWillBeSent"]
        asked = {one["request"]["url"] for one in sent if one["documentURL"] == address}
        assert [url for url in asked if not url.startswith("data:")] == [address]
        assert browser.get_log("browser") == []
        assert browser.execute_script("return [...document.images].every(image => image.naturalWidth > 0)")
        assert browser.execute_script("return document.documentElement.scrollWidth <= window.innerWidth")
        yield browser
