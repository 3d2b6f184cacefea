"""report.html, as text and in a real browser."""

import html
import json
import os
import re
import shlex
import shutil
from html.parser import HTMLParser

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys

from harness.report.api import write_report
from harness.report.figures import plot
from harness.report.loading import load
from tests.report.made_up import every_protocol, noisy_probe, record, save

NAME = "</script><img src=x onerror=alert(1)> &amp; \"a_b'"
OPTIONS = ["--method", NAME, "--set", "scale=0.8,1.2"]
FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in [*FLAGS.split(), "disable-sync", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SE_OFFLINE", "true")
        patch.setenv("SE_AVOID_STATS", "true")
        with webdriver.Chrome(options, webdriver.ChromeService(driver)) as started:
            yield started


def visit(browser, folder, width=1280, figures=False):
    """The page is moved away from its neighbours, as it must need none."""
    page = write_report(folder, figures=figures)[0].rename(folder / "alone.html")
    size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 600}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.get(page.as_uri())


def find(browser, selector):
    return browser.find_element("css selector", selector)


def test_a_score_opens_by_keyboard_with_its_runs_and_command(browser, tmp_path):
    job = {"method": NAME, "command": OPTIONS, "planned_seeds": 3}
    runs = [each for seed in range(2) for each in noisy_probe(90, 3, pretrain_seed=seed, **job)]
    runs[-1].error = "out of memory"
    visit(browser, save(tmp_path, runs + noisy_probe(70, 3, method="untrained")))
    assert find(browser, "tbody .label").text.startswith(NAME)

    for _ in range(30):
        ActionChains(browser).send_keys(Keys.TAB).perform()
        if (score := browser.switch_to.active_element).get_attribute("data-score"):
            break
    ActionChains(browser).send_keys(Keys.ENTER).perform()
    assert find(browser, "#title").text == f"{NAME} on transformer"
    assert re.search(r"Against untrained\s+\+\d+\.\d\*? \(", find(browser, "#facts").text)
    repeat = ["python", "-m", "harness", "run", *OPTIONS, "--seeds", "3", "--pretrain-seeds", "2"]
    assert shlex.split(find(browser, "#command").text) == repeat
    values = [line.split()[2] for line in find(browser, "#runs").text.splitlines()]
    assert values == [*(f"{each.scores[0].value:.2f}" for each in runs[:-1]), "failed"]

    find(browser, "#copy").click()
    assert shlex.split(browser.execute_script("return getSelection().toString()")) == repeat
    ActionChains(browser).send_keys(Keys.ESCAPE).perform()
    assert not find(browser, "dialog").is_displayed()
    assert browser.switch_to.active_element == score
    assert not browser.find_elements("css selector", "img")
    assert browser.get_log("browser") == []


def test_it_fits_a_phone_and_each_link_and_score_leads_somewhere(browser, tmp_path):
    visit(browser, save(tmp_path, [*every_protocol(), record(method="x" * 100, error="y" * 300)]), width=360)
    browser.execute_script("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert browser.execute_script("return document.documentElement.scrollWidth") == 360
    assert browser.execute_script("return [...document.links].every(link => document.querySelector(link.hash))")
    mismatches = browser.execute_script("""
        return [...document.querySelectorAll('[data-score]')].filter(score => {
            score.click();
            const dialog = document.querySelector('dialog'), box = dialog.getBoundingClientRect();
            const shown = dialog.open && box.left >= 0 && box.right <= 360 && dialog.scrollWidth <= 360;
            const fine = shown && dialog.textContent.includes(score.textContent);
            dialog.close();
            return !fine;
        }).map(score => score.textContent)""")
    assert mismatches == []
    ours, theirs = (find(browser, f".card:has(.ours) tbody{kind} td") for kind in (".ours", ":not(.ours)"))
    assert ours.value_of_css_property("background-color") != theirs.value_of_css_property("background-color")


def test_tables_sort_within_their_blocks_and_filter(browser, tmp_path):
    accuracies = {"m10": 9.0, "m9": 80.0, "point-jepa": 100.0}
    save(tmp_path, [record(value, method=name) for name, value in accuracies.items()])
    visit(
        browser,
        save(tmp_path, [record(50.0, method="other", backbone="dgcnn"), record(70.0, method="m2", protocol="x")]),
    )
    table = find(browser, "main table")

    def rows():
        return [each.text for each in table.find_elements("css selector", "tbody .label") if each.is_displayed()]

    name, score, *_ = table.find_elements("css selector", "thead button")
    score.click()
    assert rows() == ["other", "Point-JEPA", "m9", "m10", "m2"]
    score.send_keys(Keys.ENTER)
    assert rows() == ["other", "m10", "m9", "Point-JEPA", "m2"]
    name.click()
    assert rows() == ["other", "m2", "m9", "m10", "Point-JEPA"]
    assert [each.text for each in table.find_elements("css selector", "[aria-sort=ascending]")] == ["method"]
    find(browser, "#filter").send_keys("DGCNN")
    assert rows() == ["other"] and "Transformer" not in table.text
    find(browser, "#filter").send_keys(Keys.BACKSPACE * 5, "transformer pointjepa")
    assert rows() == ["Point-JEPA"] and "m10" not in find(browser, "main").text
    assert browser.get_log("browser") == []


def test_a_method_has_the_same_colour_in_the_tables_as_in_the_figures(browser, tmp_path):
    visit(browser, save(tmp_path, [record(method="mine")]))
    [dot] = plot(load([tmp_path]).records)[0].figure.axes[0].lines
    shown = {
        each.value_of_css_property("background-color") for each in browser.find_elements("css selector", ".swatch")
    }
    assert shown == {"rgba({}, {}, {}, 1)".format(*bytes.fromhex(dot.get_color()[1:]))}


def test_figures_are_in_the_page_and_nothing_is_fetched(browser, tmp_path, drawn):
    visit(browser, save(tmp_path, [record()]), figures=True)
    assert browser.execute_script("return [...document.images].map(image => image.naturalWidth)") == [3]
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.get_log("browser") == []


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.seen = []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.seen.append((tag, [name for name, _ in attributes]))


def page_naming(name, folder):
    job = {"method": name, "dataset": name, "protocol": name, "differences": [name], "command": [name]}
    save(folder, [record({(name, "accuracy", "last"): 90}, **job), record(seed=1, error=name, **job)])
    return write_report(folder, figures=False)[0].read_text(encoding="utf-8")


PIECES = ["<", ">", "&", '"', "'", "_", "=", "a", "é", "</script>", "<!--", "&lt;", "{{ 1 }}", "<b>"]


@settings(max_examples=15, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join))
def test_no_name_changes_the_pages_structure(tmp_path_factory, name):
    page, plain = (page_naming(each, tmp_path_factory.mktemp("page")) for each in (name, "plain"))
    assert Tags(page).seen == Tags(plain).seen
    assert f">{name}</th>" in html.unescape(page)
    data = json.loads(page.partition('type="application/json">')[2].partition("</script>")[0])
    assert data["scores"][0]["title"] == f"{name} on transformer"
