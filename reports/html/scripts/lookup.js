// Chooses a method as `Table.lookup` does, by the description that reports/analysis/lookup_logic.py makes.

const kindOf = (sizes) => `${sizes.dtype} ${sizes.layout}`;
const within = (ranges, sizes) => ranges.every(([feature, low, high]) => sizes[feature] >= low && sizes[feature] <= (high ?? Infinity));
const RELATIONS = { "==": (a, b) => a === b, "!=": (a, b) => a !== b, "<=": (a, b) => a <= b, ">=": (a, b) => a >= b, "%": (a, b) => a % b === 0 };
const allHold = (conditions, sizes) => conditions.every(([column, relation, value]) => RELATIONS[relation](sizes[column], value));
const leafAt = (node, sizes) => (node.methods ? node : leafAt(sizes[node.feature] <= node.at_most ? node.then : node.otherwise, sizes));

// Says why the table cannot give this method for a layer that was not measured. The text is empty if it can.
function refusal(table, method, sizes) {
  const demands = new Map(table.demands).get(method) ?? [["the table does not know it", []]];
  return demands.find(([, alternatives]) => !alternatives.some((one) => allHold(one, sizes)))?.[0] ?? "";
}

const largestTensor = (s) => Math.max(s.batch * s.height * s.width * s.in_channels, s.outputs, s.out_channels * s.reduction);

// Whether the layer's own tensors rule out every method, whatever its workspace.
function tooLarge(table, s) {
  const padded = s.batch * (s.height + s.pad_top + s.pad_bottom) * (s.width + s.pad_left + s.pad_right) * s.in_channels;
  return largestTensor(s) > table.mostElements[s.dtype] || Math.max(largestTensor(s), padded) > table.mostIndexed;
}

// A layer as a point, as kernels/choosing/similarity.py places it. Only layers of one type are ever compared.
const coordinates = (s) => [
  ...[
    [1, s.pixels], [0.3, s.out_width], [1, s.group_out_channels], [0.8, s.group_in_channels], [0.5, s.groups],
    [0.7, s.kernel_h], [0.7, s.kernel_w], [0.5, s.stride_area], [0.3, s.dilation_area],
  ].map(([weight, size]) => weight * Math.log2(size)),
  4 * (s.groups > 1 && s.group_in_channels === 1), s.group_in_channels % 4 > 0, s.group_out_channels % 4 > 0, 2 * (s.layout === "nchw"),
];

// The nearest layer on which this method has a result, if it is near enough for a lookup to go by.
function similarLayer(device, method, sizes) {
  const same = ["dtype", ...(method === "winograd" ? ["kernel_h", "kernel_w"] : [])];
  const here = coordinates(sizes);
  const apart = (layer) => Math.sqrt(sum(coordinates(layer.sizes).map((value, at) => (value - here[at]) ** 2)));
  return device.layers
    .filter((layer) => same.every((column) => layer.sizes[column] === sizes[column]) && apart(layer) <= device.lookup.close)
    .filter((layer) => layer.methods.some((one) => one.name === method && one.status === "ok"))
    .sort((a, b) => apart(a) - apart(b))[0];
}

// Returns the choices in the order that they are tried, and the `source` that a lookup gives the first.
// Each is {method, by}, where `by` is the kind of ranking that has it, or "known" if this very layer was timed.
function lookUp(device, sizes) {
  const table = device.lookup;
  const isAsked = (columns) => DATA.columns.every((column, at) => columns[at] === sizes[column]);
  const layer = device.layers.find((one) => isAsked(one.columns));
  const known = table.known.find(([columns]) => isAsked(columns));
  if (known) return { layer, source: known[2], choices: [{ method: known[1], by: "known" }] };
  if (device.ours && tooLarge(table, sizes)) return { layer, tooLarge: true, choices: [] };

  const leaves = table.rankings.filter(([, where]) => allHold(where, sizes)).map(([by, , tree]) => ({ by, ...leafAt(tree, sizes) }));
  const ranked = leaves.flatMap(({ by, methods }) => methods.map((method) => ({ method, by }))).filter(({ method }) => !refusal(table, method, sizes));
  const choices = grouped(ranked, (choice) => choice.method).map(([, same]) => same[0]);
  const similar = choices[0]?.by === "default" && similarLayer(device, choices[0].method, sizes);
  const source = choices[0] && (choices[0].by === "default" && !similar ? "default" : "predicted");
  return { layer, choices, source, similar, region: leaves.find((leaf) => leaf.by === "rule") };
}
