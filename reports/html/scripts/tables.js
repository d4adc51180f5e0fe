// Tables that sort, show their first rows, and open a row. None scrolls sideways or cuts a cell off.

const COLLATOR = new Intl.Collator("en", { numeric: true });

// A column is {title, term, value, show}. One with a `unit` holds numbers. `wide` is for long text.
const number = (title, unit, value, format = digits, more = {}) =>
  ({ title, unit, value, show: (row) => format(value(row)), ...more });
const words = (title, value, show = value, more = {}) => ({ title, value, show, ...more });

// Without `key`, the table keeps its order and shows every row. `sort` is a title, after - for descending.
function table(view, columns, rows, { key, sort, limit = 10, opens } = {}) {
  columns = columns.filter(Boolean);
  sort = (key && state.get(`${key}.sort`)) ?? sort;
  const by = columns.find((column) => [column.title, `-${column.title}`].includes(sort));
  const descending = by && sort !== by.title;
  const sorted = by ? sortedBy(rows, by, descending) : rows;
  const open = state.getAll(`${key}.open`);
  const all = !key || state.has(`${key}.all`) || rows.length <= limit + 2;
  const shown = sorted.filter((row, at) => all || at < limit || (opens && open.includes(opens.key(row))));
  const button = (name, changes, attributes, ...content) =>
    make("button", { type: "button", "data-focus": `${view.number} ${key} ${name}`, onclick: () => change(changes), ...attributes }, content);

  const header = (column) => {
    const title = [column.term ? make("span.term", column.title) : column.title, column.unit && make("small", column.unit)];
    const downNext = column === by ? !descending : Boolean(column.unit);
    const explained = { "data-term": column.term };
    const content = key
      ? button(column.title, { [`${key}.sort`]: (downNext ? "-" : "") + column.title }, explained, title)
      : make("span", column.term && { tabindex: 0, ...explained }, title);
    const order = column === by ? (descending ? "descending" : "ascending") : undefined;
    return make(column.unit ? "th.number" : "th", { scope: "col", "aria-sort": order }, content);
  };
  const cell = (column, row, content = column.show(row)) =>
    make(column.unit ? "td.number" : column.wide ? "td.wide" : "td",
      { "data-title": column.unit ? `${column.title}, ${column.unit}` : column.title, style: column.style?.(row) }, content);
  const line = (row) => {
    if (!opens) return make("tr", columns.map((column) => cell(column, row)));
    const name = opens.key(row);
    const isOpen = open.includes(name);
    const changes = { [`${key}.open`]: isOpen ? open.filter((one) => one !== name) : [...open, name] };
    const toggle = button(name, changes, { class: "toggle", "aria-expanded": isOpen }, columns[0].show(row));
    const onclick = (event) => event.target.closest("button, .term") || String(getSelection()) || toggle.click();
    return [
      make("tr.opens", { "data-key": name, onclick }, cell(columns[0], row, toggle), columns.slice(1).map((column) => cell(column, row))),
      isOpen && make("tr.opened", make("td", { colspan: columns.length }, opens.show(row))),
    ];
  };
  const more = key && rows.length > limit + 2
    && button("all", { [`${key}.all`]: !all && "1" }, { class: "more" }, all ? `Show the first ${limit}` : `Show all ${whole(rows.length)} rows`);
  const element = make("table", make("thead", make("tr", columns.map(header))), make("tbody", shown.map(line)));
  return make("div.table", { "data-table": key }, element, more);
}

// Rows with no value go last in both directions.
function sortedBy(rows, column, descending) {
  const missing = (value) => (column.unit ? !Number.isFinite(value) : !value);
  const compare = column.unit ? (a, b) => a - b : COLLATOR.compare;
  return rows.map((row) => [column.value(row), row])
    .sort(([a], [b]) => missing(a) - missing(b) || (descending ? compare(b, a) : compare(a, b)))
    .map(([, row]) => row);
}

// Where a table is wider than its room, each row becomes a card. Inner tables go first, to free the outer.
function fitTables(section) {
  const boxes = [...section.querySelectorAll(".table")];
  for (const box of [...boxes].reverse()) box.classList.toggle("cards", box.firstChild.offsetWidth > box.clientWidth + 1);
  for (const box of boxes) if (box.firstChild.offsetWidth > box.clientWidth + 1) box.classList.add("cards");
}

// A bar chart whose labels wrap. A row is {label, method, value, text}.
function bars(rows, from = 0) {
  const longest = most(rows.map((row) => row.value)) - from;
  const bar = (row) => make("i", { style: `width: ${(100 * (row.value - from)) / longest}%; background: ${COLOURS.get(row.method)}` });
  return make("div.bars", rows.map((row) => [make("div.label", row.label), make("div.track", bar(row)), make("b", row.text)]));
}
