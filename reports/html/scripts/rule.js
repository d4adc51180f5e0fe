// The map of winners, the rule in words, its score, and where ACL's rules disagree.

const MOST_UNRUNNABLE = 0.1; // of a rule's picks, past which its mean would say nothing of the rule

function conditions(ranges) {
  const limits = (low, high) => (low === high ? `is ${whole(low)}`
    : high === null ? `is over ${whole(low - 1)}` : low > 1 ? `is ${whole(low)} to ${whole(high)}` : `is at most ${whole(high)}`);
  return joined(ranges.map(([feature, low, high]) => [term(feature), " ", limits(low, high)]), " and ");
}

function ruleSection(view) {
  const kinds = largestFirst(grouped(view.won, (layer) => layer.kind), ([, own]) => own.length).map(([kind]) => kind);
  const [kind, kindControl] = chooser(view, "rule.kind", "Type and layout", kinds);
  const layers = view.won.filter((layer) => layer.kind === kind);
  const rule = view.device.selections[kind];
  const { regions } = rule;

  // The map opens on the two features that the rule tests most.
  const tested = [...regions.flatMap((region) => region.ranges.map(([feature]) => feature)), "macs", "reduction"];
  const usual = largestFirst(grouped(tested, String), ([, uses]) => uses.length).map(([feature]) => feature);
  const [x, xControl] = chooser(view, "rule.x", "Across", DATA.features, usual[0]);
  const [y, yControl] = chooser(view, "rule.y", "Up", DATA.features, usual[1]);
  const [acl, aclControl] = chooser(view, "rule.acl", "Rings", [...DATA.aclRules].reverse());
  return [
    make("div.controls", kinds.length > 1 && kindControl, xControl, yControl, aclControl),
    map(layers, rule.used ? regions : [], x, y, acl),
    note(unique([x, y]).map((feature) => [code(feature), `: ${TERMS.get(feature)} `])),
    make("h4", rule.heading),
    make(regions.length && !rule.used ? "p.warning" : "p", rule.verdict, " ", !rule.scored && moreLayers(view.device, rule)),
    regions.length > 0 && ruleTable(view, rule, layers),
    rule.scored > 0 && scores(view, rule),
    make("h4", "Where ", term("ACL"), `'s rules disagree, for ${kind}`),
    aclTable(view, layers),
  ];
}

const moreLayers = (device, rule) => (device.imported ? "Import times for more layers." : [code(rule.survey), " measures enough."]);

function map(layers, regions, x, y, acl) {
  const points = layers.map((layer) => {
    const [pick] = layer.acl[acl] ?? [];
    const text = hover(layer, `${layer.winner}: ${digits(layer.us)} µs`, pick && `${acl} picks ${pick}`);
    return { layer, method: layer.winner, x: layer.sizes[x], y: layer.sizes[y], text, pick };
  });
  const ringed = points.filter((point) => point.pick);
  const rings = {
    key: `${acl} disagrees`, sign: "ring", mode: "markers", hoverinfo: "skip",
    x: ringed.map((point) => point.x), y: ringed.map((point) => point.y),
    marker: { symbol: "circle-open", size: points.length > 300 ? 10 : 17, color: pageColour("ink") },
  };
  const [xaxis, yaxis] = [x, y].map((feature) => ({ ...logAxis(feature, layers.map((layer) => layer.sizes[feature]), undefined, 1.6), showgrid: false }));
  const edges = (region, feature, axis) => {
    const [, low = 1, high] = region.ranges.find(([name]) => name === feature) ?? [];
    const [from, to] = axis.range.map((power) => 10 ** power);
    return [low > 1 ? Math.max(low - 0.5, from) : from, high ? Math.min(high + 0.5, to) : to];
  };
  const shapes = regions.flatMap((region) => {
    const [[x0, x1], [y0, y1]] = [edges(region, x, xaxis), edges(region, y, yaxis)];
    const elsewhere = region.ranges.filter(([feature]) => feature !== x && feature !== y);
    const fillcolor = COLOURS.get(region.methods[0]) + (layers.every((layer) => within(elsewhere, layer.sizes)) ? "22" : "00");
    const line = { color: pageColour("faint"), width: 1, dash: "dot" };
    return x0 < x1 && y0 < y1 ? [{ type: "rect", layer: "below", x0, x1, y0, y1, fillcolor, line }] : [];
  });
  return plot("map", [...marks(points), rings], { height: 420, shapes, xaxis, yaxis });
}

function ruleTable(view, rule, layers) {
  const matching = (region) => layers.filter((layer) => within(region.ranges, layer.sizes)).length;
  return [
    table(view, [
      words("where", String, (region) => (region.ranges.length ? conditions(region.ranges) : "always"), { wide: true }),
      words("use the first that applies", String, (region) => joined(region.methods.map(methodName))),
      number("layers", "count", matching, whole),
    ], rule.regions),
    note(rule.range, rule.used && rule.reach.length > 0 && [" It is applied only where ", conditions(rule.reach), ", and other layers get the default."]),
    view.device.ours && view.device.lookup.own.map(([name, , text]) => note(`Beyond the measured layers, ${name} may be chosen `,
      text.length ? ["only where ", joined(text.map(code), " or ")] : "nowhere", ".")),
  ];
}

function scores(view, { scored, heldOut, uneven, scores: rules }) {
  const fair = (value) => (rule) => (rule.cannotRun <= MOST_UNRUNNABLE * scored ? rule[value] ?? NaN : NaN);
  const worstOn = (rule) => fair("worst")(rule) && view.device.layers.find((layer) => layer.shape === rule.worstShape);
  return [
    make("h4", `How rules score on all ${whole(scored)} comparable layers, whatever the filter`),
    table(view, [
      words("rule", (rule) => rule.name),
      number("mean slowdown", "ratio", fair("slowdown"), (value) => (Number.isFinite(value) ? `${value.toFixed(3)}×` : NONE), { term: "slowdown" }),
      number("worst slowdown", "ratio", fair("worst"), ratio, { term: "slowdown" }),
      number("picks that cannot run", "count", (rule) => rule.cannotRun, whole),
      words("worst on", (rule) => rule.worstShape, (rule) => (worstOn(rule) ? layerLink(worstOn(rule)) : NONE), { wide: true }),
    ], rules, { key: "rule.scores", limit: 20 }),
    note(heldOut && `The derived rule is scored on ${heldOut} that were held out of its fitting. `,
      `A rule's figures cover only the picks that can run, and it gets none if over ${percent(MOST_UNRUNNABLE)} cannot.`),
    uneven && note(uneven),
  ];
}

function aclTable(view, layers) {
  const disputed = layers.filter((layer) => Object.keys(layer.acl).length);
  if (!disputed.length) return note("They pick the winner, or a method tied with it, on each of these layers.");
  const column = (rule) => number(rule, "slowdown", (layer) => (layer.acl[rule] ? layer.acl[rule][1] : 1), ratio, {
    term: "slowdown",
    show: ({ acl: { [rule]: [pick, slowdown] = [] } }) => (pick ? [ratio(slowdown), make("small", pick)] : make("span.absent", "agrees")),
  });
  return [
    table(view, [layerColumn(), winnerColumn, ...DATA.aclRules.map(column)], disputed, { key: "rule.disputes", sort: `-${DATA.aclRules.at(-1)}`, limit: 5 }),
    note("A pick with no figure has no finalist. ", (view.device.ours || view.device.imported)
      && "This compares choices among the kernels measured here, and says nothing of ACL's own speed. Its direct, indirect and gemm each get the better of that method and implicit-gemm."),
  ];
}
