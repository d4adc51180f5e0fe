"""The tests of the HTML report share these devices, layers and helpers."""

from dataclasses import replace

from tests.db.synthetic import COMMON, GPU, LAYER
from tuner.kernels.core.target import IMPORTED_VENDOR, Target
from tuner.reports.report import make_report
from tuner.results.devices import Scope

NAME = '</script><img src=x onerror=alert(1)><a href="x">&lt;%{x}{{7*7}}'
NAMED = replace(LAYER, name=NAME, count=3)
TIMES = "\N{MULTIPLICATION SIGN}"
LONG = replace(COMMON, batch=64, name="an_unbroken_name" * 8 + " | its_twin")
STALE = replace(GPU, name=f"Stale {NAME}", driver=NAME, set_aside=("winograd",), max_buffer_bytes=2**31)
BROKEN = replace(GPU, name="Broken board")
IMPORTED = Target(name="My board", vendor=IMPORTED_VENDOR)

# Whether all of an element is in the window, with nothing over its middle.
IN_SIGHT = """(element) => {
  const box = element.getClientRects()[0], whole = element.getBoundingClientRect();
  const uppermost = document.elementFromPoint(box.left + box.width / 2, box.top + box.height / 2);
  return whole.top >= 0 && whole.bottom <= innerHeight && element.contains(uppermost);
}"""
DRAW = "document.querySelectorAll('.canvas').forEach((area) => area.draw())"
# Text that leaves the window, its cell or its chart, and whatever hides some of its content.
CUT_OFF = """() => {
  const found = [], range = document.createRange();
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let node; (node = texts.nextNode()); ) {
    if (node.parentElement.closest("script, #js-plotly-tester")) continue;
    range.selectNode(node);
    const own = range.getBoundingClientRect();
    const room = node.parentElement.closest("td, th, .canvas, .panel, body").getBoundingClientRect();
    if (own.width && (own.left < room.left - 1 || own.right > room.right + 1)) found.push(node.data);
  }
  const hiding = [...document.querySelectorAll("html, nav, section, .table, td")]
    .filter((one) => one.scrollWidth > one.clientWidth + 1);
  return [...found, ...hiding.map((one) => one.outerHTML.slice(0, 200))];
}"""


def written(db, **scope):
    path = db.with_suffix(".html")
    path.write_text(make_report(db, Scope(**scope), "html"), encoding="utf-8")
    return path


def cells(scope, title):
    return scope.locator(f'td[data-title="{title}"]').all_text_contents()


def panel(page, section, target):
    return page.locator(f"#{section} .panels > .panel", has=page.locator("h3", has_text=target.name))


def in_sight(locator):
    return any(one.evaluate(IN_SIGHT) for one in locator.all() if one.is_visible())
