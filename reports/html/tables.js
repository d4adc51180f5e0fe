// Sorting and filtering. A table announces each change with a "rows" event.
"use strict";

const UNITS = { ms: 1e3, s: 1e6, KB: 2 ** 10, MB: 2 ** 20, GB: 2 ** 30 };

// The value of a figure such as "1.5 ms", "!19.2*" or "+8%" (1.08, so that it sorts among ratios).
function figure(text) {
  const match = text.replaceAll(",", "").match(/([-+]?\d[\d.]*(?:e[-+]?\d+)?) ?(%|\w*)/);
  if (!match) return NaN;
  return match[2] === "%" ? 1 + match[1] / 100 : match[1] * (UNITS[match[2]] ?? 1);
}

function sortRows(table, header) {
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of table.tHead.rows[0].cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const numeric = header.classList.contains("number");
  const collator = new Intl.Collator("en", { numeric: true });
  const keyed = [...table.tBodies[0].rows].map((row) => {
    const text = row.cells[header.cellIndex].textContent;
    return { row, key: numeric ? figure(text) : text };
  });
  // Cells with no figure go last in both directions.
  keyed.sort((a, b) =>
    numeric ? isNaN(a.key) - isNaN(b.key) || sign * (a.key - b.key) : sign * collator.compare(a.key, b.key));
  table.tBodies[0].append(...keyed.map((one) => one.row));
}

function filterRows(table, query) {
  const words = query.toLowerCase().split(/\s+/);
  for (const row of table.tBodies[0].rows) {
    const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
  }
}

for (const box of document.querySelectorAll(".table")) {
  const table = box.querySelector("table");
  const headers = [...table.tHead.rows[0].cells];
  const announce = () => box.dispatchEvent(new Event("rows", { bubbles: true }));
  [...table.tBodies[0].rows].forEach((row, index) => {
    row.dataset.index = index;
    for (const header of headers.filter((one) => one.classList.contains("number"))) {
      const cell = row.cells[header.cellIndex];
      cell.className = cell.textContent.endsWith("*") ? "number best" : "number";
    }
  });
  for (const header of headers) header.addEventListener("click", () => (sortRows(table, header), announce()));
  box.querySelector("input")?.addEventListener("input", (event) => (filterRows(table, event.target.value), announce()));
}
