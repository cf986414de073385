"""The playground in headless Chromium, by keyboard, against the real server."""

import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

MARKUP = "<img src=x onerror=alert(1)> it's"


@pytest.fixture
def page(server):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page, faults = browser.new_page(viewport={"width": 360, "height": 700}), []
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith(server.url) or faults.append(request.url))
        expect.set_options(timeout=30_000)
        page.goto(server.url)
        expect(page.locator("#cost")).to_contain_text("tokens: get_order")
        yield page
        assert faults == []


def test_a_whole_loop_with_its_trace_and_snippets(server, page):
    server.script(
        lambda prompt: (
            MARKUP if "returned" in prompt else server.write(("get_order", '{"order_id": "A-1042"}'))
        )
    )
    page.locator("#question").press("Enter")
    expect(page.get_by_label("Result of get_order")).to_be_focused()
    assert "".join(page.locator("#tokens span").all_text_contents()) == server.write(
        ("get_order", '{"order_id": "A-1042"}')
    )
    assert (
        page.locator("#tokens .forced").count()
        and page.locator("#prompt").text_content() == server.prompts[0]
    )
    page.keyboard.type(MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator("#question")).to_be_focused()
    assert page.locator("#chat").text_content().count(MARKUP) == 2 and not page.locator("img").count()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    second_lap = server.prompts[-1]
    for language in page.locator("#language option").all_text_contents():
        page.select_option("#language", language)
        command = [
            "sh" if language == "curl" else sys.executable,
            "-c",
            page.locator("#snippet").text_content(),
        ]
        server.prompts.clear()
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert "onerror" in printed and server.prompts[-1].startswith(second_lap.partition("returned")[0]), (
            language
        )


def test_findings_appear_as_you_type_and_a_failed_turn_keeps_its_text(page):
    page.fill("#tools", '[{"name": "f", "input_schema": {"type": "object"}}]')
    expect(page.locator("#findings")).to_contain_text("f: It has no description.")
    page.fill("#tools", "[{")
    page.locator("#question").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not valid JSON")
    expect(page.locator("#question")).to_have_value("Where is my order A-1042?")
