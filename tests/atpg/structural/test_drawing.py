"""The drawing, as a user works it in headless Chromium."""

import shutil

import numpy as np
import pytest

from atpg import structural
from atpg.report.page import page as report_page
from atpg.structural.fault_places import place_faults
from atpg.structural.network import Network
from faultsim import FaultList
from tests.support.coverage_networks import (
    HAND_TEST,
    HAND_TRAIN,
    branched_network,
    hand_network,
    simulator_of,
)

MARKUP = "</script><img src=x onerror=\"document.title='run'\">"
WHITE = "#fff"


def test_faults_belong_to_the_neuron_that_they_feed_or_follow():
    model = simulator_of(branched_network(0)).model
    expected = [
        (("act1", (2, None, None), "stuck", 0), [2]),
        (("conv2", (1, 3, 0), "flip", 30), [4]),
        (("w2", (3, 1, 0, 0), "flip", 30), [6]),
        (("conv3", (1, 0, 0), "stuck", 1), [8]),
        (("pool", (2, 1, 1), "stuck", 1), [9]),
        (("w4", (7, 4), "flip", 2), [14]),
        ([("act4", (0,), "stuck", 0), ("fc1", (0,), "stuck", 0), ("c1", (1,), "stuck", 0)], [1, 10]),
        (("act2", (None, 0, 0), "stuck", 0), []),
        (("x", (0, 0, 0), "stuck", 0), []),
        (("w5", (0, 0), "stuck", 0), []),
    ]
    places = place_faults(model, Network.of(model).layers, FaultList.of(model, [row[0] for row in expected]))
    assert [places.neurons[places.faults == n].tolist() for n in range(len(expected))] == [
        row[1] for row in expected
    ]


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api")
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("there is no chromium on PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser, tmp_path):
    """Opens sections in an offline page, which must then raise no error and ask for no other file."""
    context, problems = browser.new_context(offline=True), []

    def open_page(*sections):
        file, page = tmp_path / "report.html", context.new_page()
        file.write_text(report_page(title="report", verdict="", sections=sections), encoding="utf-8")
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: request.url == file.as_uri() or problems.append(request.url))
        page.goto(file.as_uri())
        return page

    yield open_page
    context.close()
    assert not problems


def hand_section(criteria="nc:0,kmnc:2,mcdc", name="a"):
    simulator = simulator_of(hand_network(name))
    result = structural.measure(simulator, HAND_TEST, criteria=criteria, train=HAND_TRAIN)
    faults = FaultList.of(simulator.model, [(name, (n,), "stuck", 0) for n in range(3)])
    return structural.network_section(
        simulator.model, result, faults=faults, undetected=np.array([0, 0, 1], bool)
    )


def fills(page):
    return page.eval_on_selector_all(".neuron", "all => all.map(one => one.getAttribute('fill'))")


def lines(page):
    return page.eval_on_selector_all(".link", "all => all.map(one => one.getAttribute('d')).join('')").count(
        "M"
    )


def test_shading_links_and_the_switch_to_faults(show):
    page = show(hand_section())
    lightness = [765 if fill == WHITE else sum(map(int, fill[4:-1].split(","))) for fill in fills(page)]
    assert (
        lightness[0] < lightness[3] < lightness[1] == lightness[4] < lightness[2]
    )  # met 4, 3, 2, 2 and 0 times
    assert lines(page) == 2
    page.select_option("select.links", "vv")
    assert lines(page) == 1
    page.select_option("select.criterion", "ss")
    assert [fill == WHITE for fill in fills(page)] == [True, False, True, False, False]
    page.click("text=Undetected faults")
    assert [fill == WHITE for fill in fills(page)[:3]] == [True, True, False]
    assert "1 of 3 faults are undetected" in page.inner_text(".caption")


def test_a_layer_and_a_neuron_open_and_names_stay_text(show):
    page = show(hand_section(name=MARKUP))
    page.locator(".layer-name").first.press("Enter")
    assert page.inner_text(".layer-panel h3") == MARKUP
    assert "Never covered under nc:0: 2." in page.inner_text(".layer-panel")
    page.click(".cells button:text-is('2')")
    assert f"{MARKUP}[2] stuck at 0" in page.inner_text(".neuron-panel")
    assert lines(page) == 0
    page.click("[data-layer='1'] [data-neuron='1']")
    figures = page.inner_text(".neuron-panel")
    assert "runs from 0 to 3" in figures and "kmnc:2\t1 of 2\t4" in figures
    assert f"{MARKUP}[1] → b[1]: 4 pairs of inputs" in figures
    assert (page.title(), page.locator("img").count()) == ("report", 0)


def test_two_drawings_share_a_page_and_need_no_faults_or_criteria(show):
    simulator = simulator_of(hand_network())
    bare = structural.network_section(
        simulator.model, structural.measure(simulator, HAND_TEST, criteria="tknp")
    )
    page = show(bare, hand_section("nc:0"))
    assert [button.is_disabled() for button in page.locator("[data-shade=faults]").all()] == [True, False]
    page.locator(".neuron").first.click()
    assert page.locator(".neuron-panel h3").all_inner_texts() == ["a[0]"]
