"""A reader finds the way through the page: by its filter and links, by keyboard, and on a phone."""

import pytest
from playwright.sync_api import expect

from tests.db.synthetic import COMMON, GPU
from tests.reports.pages import DRAW, LONG, NAME, TIMES, cells, in_sight, panel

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


def test_a_phones_first_screen_names_the_layer_that_gained_most(four_devices, visit):
    page = visit(four_devices, f"device={GPU.name}", width=390)
    assert in_sight(page.locator("#summary").get_by_text(LONG.name.partition(" ")[0][:30]))


def test_on_a_phone_the_answer_is_in_sight_from_every_field(four_devices, visit):
    page = visit(four_devices, f"device={GPU.name}&at=ask", width=390)
    fields = page.locator("#ask form :is(input, select)").all()
    for field in (*fields, *reversed(fields)):
        field.focus()
        assert in_sight(field)
        assert in_sight(page.locator("#ask .method"))
    page.locator("#ask").get_by_label("Groups").fill("5")
    assert in_sight(page.locator("#ask").get_by_text("The groups must divide"))


@pytest.mark.parametrize("width", [390, 1280])
@pytest.mark.parametrize("section", ["methods", "failures"])
def test_typing_in_the_filter_keeps_the_section_in_place(four_devices, visit, section, width):
    """The filter comes to match nothing, which makes the page short, and then everything again."""
    page = visit(four_devices, f"device={GPU.name}&at={section}", width)
    heading, box = page.locator(f"#{section} h2"), page.get_by_role("searchbox").bounding_box()
    top = heading.bounding_box()["y"]
    page.mouse.click(box["x"] + 20, box["y"] + 10)
    for key in (*"v2z", *["Backspace"] * 3):
        page.keyboard.press(key)
        assert heading.bounding_box()["y"] == pytest.approx(top, abs=2)


def test_the_filter_takes_methods_and_sizes_as_people_type_them(four_devices, visit):
    page = visit(four_devices, f"device={GPU.name}&layers.all=1")

    def shown(text):
        page.get_by_role("searchbox").fill(text)
        return page.locator("#layers .opens").evaluate_all("(rows) => rows.map((row) => row.dataset.key)")

    every = dict(zip(shown(""), cells(page.locator("#layers"), "winner"), strict=True))
    assert shown("GEMM") == [shape for shape, winner in every.items() if "gemm" in winner] != []
    for text in ("56x56", "56X56", f"56{TIMES}56", f"56 {TIMES} 56", "56 x 56"):
        assert shown(text) == [shape for shape in every if "56x56" in shape]
        assert COMMON.describe() in shown(text)


def test_links_take_the_focus_with_them(four_devices, visit):
    page = visit(four_devices, f"device={GPU.name}")
    for key in (*["Tab"] * 4, "Enter", "Tab"):
        page.keyboard.press(key)
    expect(page.get_by_label("Input height")).to_be_focused()

    page.get_by_role("link", name="Roofline").press("Enter")
    expect(page.locator("#roofline h2")).to_be_focused()
    page.locator("#methods a", has_text=NAME).press("Enter")
    expect(page.locator("#layers .toggle", has_text=NAME)).to_be_focused()
    assert in_sight(page.locator(":focus"))
    page.get_by_role("link", name="Ask about a similar layer").press("Enter")
    page.keyboard.press("Tab")
    expect(page.get_by_label("Input height")).to_be_focused()


def test_a_row_that_opens_stays_in_place_with_the_next_section_in_view(four_devices, visit):
    page = visit(four_devices, f"device={GPU.name}")
    row = page.locator("#layers .toggle").last
    row.evaluate("(one) => one.scrollIntoView()")
    top = row.bounding_box()["y"]
    row.click()
    assert row.bounding_box()["y"] == pytest.approx(top, abs=2)
