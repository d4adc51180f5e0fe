"""A reader finds the way through the page: by its filter and links, by keyboard, and on a phone."""

import pytest
from playwright.sync_api import expect

from tests.db.synthetic import GPU
from tests.reports.pages import DRAW, cells, panel

pytestmark = pytest.mark.slow


def test_one_filter_narrows_every_section_and_back_and_reload_keep_it(four_devices, visit):
    page = visit(four_devices, "network=gone")
    expect(page.locator("#matches output")).to_have_text("26 layers")
    page.get_by_label("Device", exact=True).select_option(GPU.name)
    page.get_by_role("searchbox").fill("CONV2")
    page.evaluate(DRAW)
    names = ["conv2", "conv20", "conv21", "conv22", "conv23"]
    for part in ("#summary [data-chart=time]", "#layers", "#methods"):
        assert sorted(page.locator(f"{part} .name").all_text_contents()) == names
    assert page.locator("#roofline .point").count() == 5
    assert sum(map(int, cells(page.locator("#rule"), "layers, count"))) == 5
    assert cells(page.locator("#search"), "searches, count")[0] == "5"

    def place():
        return page.get_by_role("searchbox").input_value(), page.evaluate("scrollY")

    link = page.locator("#methods a", has_text="conv21")
    link.scroll_into_view_if_needed()
    before = place()
    link.click()
    expect(page.locator("#layers .opened")).to_be_in_viewport()
    page.evaluate("scrollBy(0, 100)")
    opened = place()
    assert opened != before
    for step, wanted, rows in ((page.reload, opened, 1), (page.go_back, before, 0)):
        step()
        page.wait_for_function(f"() => Math.abs(scrollY - {wanted[1]}) < 2")
        assert (place()[0], page.locator(".opened").count()) == ("CONV2", rows)

    for text, matches in (("its_twin", 1), ("an_unbroken...name", 1), ("no such layer", 0)):
        page.get_by_role("searchbox").fill(text)
        expect(page.locator("#matches output")).to_have_text(f"{matches} of 26 layers")
    assert page.get_by_text("No layer matches the filter.").count() == 8
    page.get_by_role("button", name="Clear").click()
    layers = panel(page, "layers", GPU)
    layers.get_by_role("button", name="clock tuned").click()
    assert cells(layers, "clock tuned, µs")[:3] == ["1,179,000", "179", "10.0"]
