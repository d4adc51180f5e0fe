// Each chart takes a device's data and its view (the panel's controls, its width), and returns Plotly's
// traces and layout, or a sentence where there is nothing to draw.

const DATA = JSON.parse(document.getElementById("data").textContent);
const GAIN_ROWS = 15;
const METHOD_ROWS = 30;

// Plotly reads tags and entities in every label.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const digits = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
const about = (layer, ...lines) => [`<b>${plain(layer.name)}</b>`, ...[layer.shape, ...lines].map(plain)].join("<br>");
const style = (method) => ({ name: method, hoverinfo: "text", marker: { color: DATA.colours[method] } });
const logAxis = (text, more) => ({ type: "log", title: { text }, minorloglabels: "complete", nticks: 8, ...more });
const winners = (device) => device.layers.filter((layer) => layer.method);

function ratioAxis(text, ratios) {
  const steps = Math.max(...ratios) > 30 ? [0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000] : [0.1, 0.2, 0.5, 1, 2, 3, 5, 10, 20];
  return logAxis(text, Math.max(...ratios) > 2 ? { tickvals: steps, ticksuffix: "x" } : { ticksuffix: "x" });
}

function rowAxis(names, view) {
  const room = view.narrow ? 16 : 32;
  const ticktext = names.map((name) => plain(name.length > room ? `…${name.slice(1 - room)}` : name));
  return { tickvals: names.map((_, row) => row), ticktext, range: [names.length - 0.4, -0.6], showgrid: false };
}

// A trace for each method. A point is {method, x, y, text}, and may be hollow.
function byMethod(device, points, more = () => ({})) {
  return device.methods.flatMap((method) => {
    const own = points.filter((point) => point.method === method);
    const column = (name) => own.map((point) => point[name]);
    const symbol = own.map((point) => (point.hollow ? "circle-open" : "circle"));
    const marker = { color: DATA.colours[method], size: points.length > 300 ? 6 : 9, opacity: 0.85, symbol };
    const trace = { ...style(method), mode: "markers", marker, x: column("x"), y: column("y"), hovertext: column("text") };
    return own.length ? [{ ...trace, ...more(method, column) }] : [];
  });
}

const bars = (method) => ({ type: "bar", orientation: "h", marker: { color: DATA.colours[method] } });

function gainChart(device, view) {
  const layers = device.layers.filter((layer) => layer.gain).sort((a, b) => b.gain - a.gain).slice(0, GAIN_ROWS);
  if (!layers.length) return "No default was timed, so there is no gain to show.";
  const points = layers.map((layer, y) => ({
    method: layer.method, x: layer.gain - 1, y, label: `${layer.gain.toFixed(2)}x`,
    text: about(layer, `${digits(layer.defaultUs)} us by default`, `${digits(layer.us)} us with ${layer.winner}`),
  }));
  const labelled = (method, column) => ({ ...bars(method), base: 1, width: 0.7, text: column("label"), textposition: "outside", cliponaxis: false });
  return [byMethod(device, points, labelled), {
    height: 70 + 22 * layers.length, barmode: "overlay", margin: { r: 44 },
    xaxis: { title: { text: "default time / tuned time" }, ticksuffix: "x" },
    yaxis: rowAxis(layers.map((layer) => layer.name), view),
  }];
}

function methodsChart(device, view) {
  const listed = view.rows().map((index) => device.layers[index]).filter((layer) => layer.method);
  const layers = listed.slice(0, METHOD_ROWS);
  if (!layers.length) return "No layer with a winner matches the filter.";
  const points = layers.flatMap((layer, row) =>
    Object.entries(layer.times).map(([method, [us, spread, confirmed]]) => ({
      method, x: us / layer.us, hollow: !confirmed, whisker: spread / layer.us / 2,
      y: row + 0.4 * ((device.methods.indexOf(method) + 0.5) / device.methods.length - 0.5),
      text: about(layer, `${method}: ${digits(us)} us, spread ${digits(spread ?? 0)} us`),
    })));
  const whiskers = (method, column) => ({ error_x: { array: column("whisker"), color: DATA.colours[method], thickness: 1, width: 6 } });
  const shown = listed.length > layers.length ? `, first ${layers.length} of ${listed.length} layers` : "";
  return [byMethod(device, points, whiskers), {
    height: 70 + 21 * layers.length,
    xaxis: ratioAxis(`time / winner's${shown}`, points.map((point) => point.x)),
    yaxis: { ...rowAxis(layers.map((layer) => layer.name), view), showgrid: true },
  }];
}

function mapChart(device, view) {
  const layers = winners(device).filter((layer) => layer.kind === view.kind);
  const value = (layer, feature) => layer.features[device.features.indexOf(feature)];
  const points = layers.map((layer) => {
    const [pick, loss] = layer.acl[view.acl] ?? [];
    const acl = pick ? `picks ${pick}, ${loss ? `${digits(loss)}x the time` : "which has no usable result"}` : "agrees";
    const text = about(layer, `${layer.winner}: ${digits(layer.us)} us`, `${view.acl} ${acl}`);
    return { method: layer.method, x: value(layer, view.x), y: value(layer, view.y), text, pick };
  });
  const ringed = points.filter((point) => point.pick);
  const rings = {
    name: `${view.acl} disagrees`, mode: "markers", hoverinfo: "skip",
    x: ringed.map((point) => point.x), y: ringed.map((point) => point.y),
    marker: { symbol: "circle-open", size: points.length > 300 ? 10 : 17, color: view.ink },
  };
  const span = (feature) => {
    const values = layers.map((layer) => value(layer, feature));
    return [Math.min(...values) / 1.6, Math.max(...values) * 1.6];
  };
  const edges = (region, feature) => {
    const [[least, most], [low, high]] = [region.ranges[feature] ?? [1, null], span(feature)];
    return [least > 1 ? Math.max(least - 0.5, low) : low, most ? Math.min(most + 0.5, high) : high];
  };
  const shapes = device.regions[view.kind].map((region) => {
    const [[x0, x1], [y0, y1]] = [edges(region, view.x), edges(region, view.y)];
    const decided = splitting(device, view.kind, region).every((feature) => [view.x, view.y].includes(feature));
    const fillcolor = DATA.colours[region.method] + (decided ? "22" : "00");
    return { type: "rect", layer: "below", x0, x1, y0, y1, fillcolor, line: { color: view.faint, width: 1, dash: "dot" } };
  });
  const axis = (feature) => logAxis(feature, { range: span(feature).map(Math.log10), showgrid: false });
  return [[...byMethod(device, points), rings], { height: 460, shapes, xaxis: axis(view.x), yaxis: axis(view.y) }];
}

// The features by which a region leaves out some measured layer.
function splitting(device, kind, region) {
  const layers = winners(device).filter((layer) => layer.kind === kind);
  return Object.entries(region.ranges).flatMap(([feature, [least, most]]) => {
    const values = layers.map((layer) => layer.features[device.features.indexOf(feature)]);
    return values.some((value) => value < least || value > (most ?? Infinity)) ? [feature] : [];
  });
}

function rooflineChart(device, view) {
  const points = winners(device).map((layer) => ({
    method: layer.method, x: layer.intensity, y: layer.gflops,
    text: about(layer, `${layer.winner}: ${digits(layer.gflops)} GFLOP/s`),
  }));
  const { gflops, gbPerS } = device.roof;
  const across = [...points.map((point) => point.x), gflops / gbPerS];
  const x = [Math.min(...across) / 1.5, gflops / gbPerS, Math.max(...across) * 1.5];
  const roof = {
    name: `roof: ${digits(gbPerS)} GB/s, ${digits(gflops)} GFLOP/s`, mode: "lines", hoverinfo: "skip",
    x, y: x.map((intensity) => Math.min(gflops, intensity * gbPerS)), line: { color: view.faint, width: 1.5 },
  };
  return [[...byMethod(device, points), roof], {
    xaxis: logAxis("operations per byte of the tensors"), yaxis: logAxis("GFLOP/s", { dtick: "D2" }),
  }];
}

function errorChart(device, view) {
  const points = winners(device).flatMap((layer) =>
    layer.errors.map(([method, variant, error, us, allowed]) => ({
      method, x: error, y: us / layer.us, hollow: !allowed,
      text: about(layer, `${variant}: ${digits(us)} us, error ${error.toExponential(1)}`),
    })));
  if (!points.length) return "No result has an error to show: all are exact, or were imported.";
  const ratios = points.map((point) => point.y);
  const limits = Object.entries(device.errorLimits).filter(([, limit]) => limit).map(([dtype, limit]) => ({
    name: `${dtype} limit, ${limit.toExponential()}`, mode: "lines", hoverinfo: "skip", line: { color: view.faint, width: 1.5 },
    x: [limit, limit], y: [Math.min(...ratios) / 1.1, Math.max(...ratios) * 1.1],
  }));
  return [[...byMethod(device, points), ...limits], {
    xaxis: logAxis("relative error", { exponentformat: "e", dtick: 1 }), yaxis: ratioAxis("time / winner's", ratios),
  }];
}

function convergenceChart(device, view) {
  const chosen = device.layers[view.layer];
  const bestAt = (search, trial) => (search.records.findLast(([number]) => number <= trial) ?? search.records[0])[1];
  const traces = device.methods.flatMap((method) => {
    const searches = (chosen ? [chosen] : device.layers).flatMap((layer) => layer.searches[method] ?? []);
    const x = [...new Set(searches.flatMap((search) => [...search.records.map(([number]) => number), search.trials]))].sort((a, b) => a - b);
    const behind = (trial) => searches.reduce((sum, search) => sum + Math.log(bestAt(search, trial) / search.records.at(-1)[1]), 0);
    const y = x.map((trial) => (chosen ? bestAt(searches[0], trial) : Math.exp(behind(trial) / searches.length)));
    return searches.length ? [{ ...style(method), hoverinfo: "name+x+y", mode: "lines+markers", line: { shape: "hv" }, x, y }] : [];
  });
  if (!traces.length) return "No search is stored.";
  const yaxis = chosen ? logAxis("best so far, us") : { title: { text: "best so far / final best" }, ticksuffix: "x" };
  return [traces, { xaxis: { title: { text: "trial" } }, yaxis: { ...yaxis, hoverformat: ".3r" } }];
}

function importanceChart(device, view) {
  const chosen = device.layers[view.layer];
  const points = device.methods
    .flatMap((method) => (chosen ? chosen.searches[method]?.importance ?? [] : device.importance[method]).map(([name, x]) => ({ method, name, x })))
    .map((point, y) => ({ ...point, y, text: `${point.method}, ${plain(point.name)}: ${Math.round(100 * point.x)}%` }));
  if (!points.length) return "Too few trials to tell which parameters mattered.";
  return [byMethod(device, points, (method) => ({ ...bars(method), width: 0.7 })), {
    height: 80 + 16 * points.length, barmode: "overlay",
    xaxis: { title: { text: "variance explained" }, tickformat: ".0%" }, yaxis: rowAxis(points.map((point) => point.name), view),
  }];
}

function failuresChart(device, view) {
  const total = (cause) => Object.values(device.failures[cause]).reduce((a, b) => a + b);
  const causes = Object.keys(device.failures).sort((a, b) => total(b) - total(a));
  const points = causes.flatMap((cause, y) =>
    Object.entries(device.failures[cause]).map(([method, x]) => ({ method, x, y, text: `${method}: ${x} ${cause}` })));
  return [byMethod(device, points, (method) => ({ ...bars(method), width: 0.6 })), {
    height: 70 + 30 * causes.length, barmode: "stack",
    xaxis: { title: { text: "trials" }, dtick: total(causes[0]) < 8 ? 1 : undefined }, yaxis: rowAxis(causes, view),
  }];
}

const CHARTS = {
  gain: gainChart, methods: methodsChart, map: mapChart, roofline: rooflineChart, error: errorChart,
  convergence: convergenceChart, importance: importanceChart, failures: failuresChart,
};
