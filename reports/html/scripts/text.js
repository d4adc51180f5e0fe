// Elements and numbers. Text reaches the page only as text nodes, so a name can never become markup.

const DATA = JSON.parse(document.getElementById("data").textContent);
const COLOURS = new Map(DATA.colours);
const NONE = "–";

// make("p.note", {title: "…"}, "text", child, [more]). Children that are false or missing are left out.
function make(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const part of parts.flat(Infinity)) {
    if (part instanceof Node || typeof part === "string") element.append(part);
    else for (const [name, value] of Object.entries(part || {})) {
      if (typeof value === "function") element[name] = value;
      else if (value !== undefined) element.setAttribute(name, value);
    }
  }
  return element;
}

const note = (...parts) => make("p.note", parts);
const warning = (...parts) => make("p.warning", parts);
const code = (text) => make("code", text);
const swatch = (method) => make("i.swatch", { style: `background: ${COLOURS.get(method)}` });
const methodName = (method) => make("span.method", swatch(method), method);
const joined = (parts, separator = ", ") => parts.flatMap((part, at) => (at ? [separator, part] : [part]));

// A long name wraps after a slash where it can.
const breakable = (name) => name.split(/(?<=\/)/).map((part) => [part, make("wbr")]);
// A layer's shape is its identity, so with it no two labels are alike, whatever their names.
const layerLabel = (layer) => [make("span.name", breakable(layer.name || layer.shape)), layer.name && make("span.shape", layer.shape)];

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const orNone = (format) => (value) => (Number.isFinite(value) ? format(value) : NONE);
const whole = orNone(WHOLE.format);
const digits = orNone((value) => (value >= 99.95 || !value ? whole(value) : value.toPrecision(3)));
const duration = (us) => (us >= 1e6 ? `${digits(us / 1e6)} s` : us >= 1e3 ? `${digits(us / 1e3)} ms` : `${digits(us)} µs`);
const ratio = orNone((value) => `${value < 10 ? value.toFixed(2) : digits(value)}×`);
const percent = orNone((value) => `${(100 * value).toFixed(value < 0.0995 ? 1 : 0)}%`);
const exponent = orNone((value) => (value ? value.toExponential(1) : "0"));
const counted = (count, one, many = `${one}s`) => `${whole(count)} ${count === 1 ? one : many}`;

const sum = (values) => values.reduce((total, value) => total + value, 0);
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const most = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const geometricMean = (values) => Math.exp(sum(values.map(Math.log)) / values.length);
const largestFirst = (items, value) => [...items].sort((a, b) => value(b) - value(a));
const unique = (values) => [...new Set(values)];

function median(values) {
  const sorted = largestFirst(values, Number);
  return (sorted[sorted.length >> 1] + sorted[(sorted.length - 1) >> 1]) / 2;
}

// [key, items] pairs, in order of first use.
function grouped(items, key) {
  const groups = new Map();
  for (const item of items) (groups.get(key(item)) ?? groups.set(key(item), []).get(key(item))).push(item);
  return [...groups];
}
