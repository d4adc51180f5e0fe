// The tables of layers and of methods, and what a layer's row opens to.

const LAYER_ROWS = 15;
const NO_TIME = new Map([["not-applicable", "does not apply"], ["unmeasured", "not timed"]]);

const layerLink = (layer, content = layerLabel(layer)) => link(layer.shape, () => {
  const hidden = !chosenDevices().some((device) => viewOf(device).layers.some((one) => one.shape === layer.shape));
  return { ...(hidden && noFilter()), "layers.open": unique([...state.getAll("layers.open"), layer.shape]) };
}, content);
const noFilter = () => Object.fromEntries(FILTERS.filter((key) => key !== "device").map((key) => [key, ""]));
const flag = (name, text = name) => [" ", make("span.flag", term(name, text))];
const flags = (layer) => layer.flags.filter((name) => TERMS.has(name)).map((name) => flag(name));
const layerColumn = (show = (layer) => layerLink(layer)) =>
  words("layer", (layer) => `${layer.name} ${layer.shape}`, show, { term: "layer", wide: true });
const winnerColumn = words("winner", (layer) => layer.winner, (layer) => (layer.winner ? [methodName(layer.winner), flags(layer)] : "none"), { term: "winner" });
const gainColumn = (withTimes) => number("gain", "ratio", (layer) => layer.gain, ratio,
  { term: "gain", show: (layer) => [ratio(layer.gain), withTimes && layer.gain && make("small.times", layer.gainTimes)] });

function layersSection(view) {
  const time = (title, name, explained) => number(title, "µs", (layer) => layer[name], digits, { term: explained });
  const has = (name) => view.layers.some((layer) => layer[name]);
  const ofBound = (layer) => [percent(layer.ofBound), layer.bound && make("small", layer.bound)];
  return table(view, [
    layerColumn(layerLabel), winnerColumn,
    has("defaultUs") && time(view.onDevice ? "clock default" : "default", "defaultUs", "default"),
    time(view.onDevice ? "clock tuned" : "time", "us", "clock time"),
    view.onDevice && has("defaultUs") && time("device default", "defaultDeviceUs", "default"),
    view.onDevice && time("device tuned", "deviceUs", "device time"),
    has("gain") && gainColumn(view.onDevice),
    number("uses", "count", view.uses, whole, { term: "uses" }),
    number("share", "of the time", view.share, percent, { term: "share" }),
    has("bound") && number("of bound", "percent", (layer) => layer.ofBound, percent, { term: "of bound", show: ofBound }),
  ], view.layers, {
    key: "layers", sort: "-share", limit: LAYER_ROWS,
    opens: { key: (layer) => layer.shape, show: (layer) => layerDetails(view, layer) },
  });
}

function layerDetails(view, layer) {
  const timed = layer.methods.filter((method) => method.us)
    .sort((a, b) => (b.name === layer.winner) - (a.name === layer.winner) || (a.slowdown ?? Infinity) - (b.slowdown ?? Infinity) || a.us - b.us);
  const untimed = layer.methods.filter((method) => !method.us);
  const checked = !view.device.imported;
  const networks = layer.uses.map(([at, count]) => `${counted(count, "time")} in ${view.device.networks[at].name}`);
  const tiles = layer.finalists.filter(([method, variant]) => variant !== method);
  const why = (method) => NO_TIME.get(method.status) ?? method.cause;
  const reason = (method) => method.status === "not-applicable" && view.device.ours && refusal(view.device.lookup, method.name, layer.sizes);
  return make("div.details",
    layer.why && make("p", layer.why),
    timed.length > 0 && table(view, [
      words("method", (method) => method.name, (method) => [methodName(method.name), method.name === layer.winner && flag("winner"), methodFlags(method)], { term: "method" }),
      number("clock time", "µs", (method) => method.us, digits, { term: "clock time" }),
      checked && number("spread", "µs", (method) => method.spreadUs, digits, { term: "spread" }),
      view.onDevice && number("device time", "µs", (method) => method.deviceUs, digits, { term: "device time" }),
      number("slowdown", "ratio", (method) => method.slowdown, ratio, { term: "slowdown" }),
      checked && number("error", "relative", (method) => method.error, exponent, { term: "error" }),
      checked && number("workspace", "MB", (method) => megabytes(method.workspaceBytes), digits, { term: "workspace" }),
      checked && number("trials", "count", (method) => method.search?.trials, whole, { term: "trial" }),
      words("parameters", (method) => method.params, (method) => code(method.params || NONE), { term: "parameters", wide: true }),
    ], timed),
    untimed.map((method) => note(methodName(method.name), `: ${why(method)}`, reason(method) && `, since ${reason(method)}`, ".")),
    timed.filter((method) => method.stages).map((method) =>
      note(methodName(method.name), `, kernel by kernel: ${method.stages.map(([name, us]) => `${name} ${digits(us)} µs`).join(", ")}.`)),
    tiles.length > 0 && note("The fastest finalist of each tile: ", tiles.map(([, variant, error, us, allowed]) =>
      `${variant} takes ${digits(us)} µs with an error of ${exponent(error)}${allowed ? "" : ", outside the limits"}`).join("; "), "."),
    layerSearch(layer),
    note(layer.winner && ["The winner runs at ", digits(layer.gflops), " ", term("GFLOP/s"), ". "],
      networks.length > 0 && `The layer is used ${networks.join(", ")}. `,
      layer.names.length > 0 && [layer.names.length > 1 ? "Its names are " : "Its name is ", joined(layer.names.map(code)), "."]),
    make("p", link("ask", () => fieldsOf(layer.sizes), "Ask about a similar layer")));
}

const methodFlags = (method) => [method.tied && flag("tied"), method.stale && flag("stale"), method.status === "unconfirmed" && flag("screened")];

function methodsSection(view) {
  const column = (name, at) => {
    const show = ({ methods: { [at]: method }, winner }) => (method.us
      ? [methodFlags(method), " ", make(name === winner ? "b" : "span", digits(method.us))]
      : make("span.absent", NO_TIME.get(method.status) ?? "failed"));
    const style = ({ methods: { [at]: method }, us }) => {
      const behind = Math.min(1, Math.log(method.slowdown ?? method.us / us) / Math.log(10));
      return behind > 0.01 ? `background: rgb(213 94 0 / ${(0.04 + 0.24 * behind).toFixed(2)})` : undefined;
    };
    return number(name, "µs", (layer) => layer.methods[at].us, digits, { show, style });
  };
  const rows = largestFirst(view.layers, (layer) => view.share(layer) || 0);
  return table(view, [layerColumn(), ...view.device.methods.map(column)], rows, { key: "methods", limit: LAYER_ROWS });
}

// With several devices, each layer's winners in one table.
function devicesSideBySide(views) {
  const byShape = views.map((view) => new Map(view.won.map((layer) => [layer.shape, layer])));
  const layers = grouped(views.flatMap((view) => view.won), (layer) => layer.shape).map(([, same]) => same[0]);
  const column = (view, at) => {
    const own = (layer) => byShape[at].get(layer.shape);
    const show = (layer) => (own(layer) ? [digits(own(layer).us), make("small", methodName(own(layer).winner))] : NONE);
    return number(view.device.label, "µs", (layer) => own(layer)?.us, digits, { show });
  };
  return layers.length > 0 && make("div.panel", make("h3", "The winners side by side"),
    table({ number: "all" }, [layerColumn(), ...views.map(column)], layers, { key: "layers.devices" }));
}
