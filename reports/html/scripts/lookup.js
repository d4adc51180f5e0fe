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

// Returns the choices in the order that they are tried, each {method, source}, and the rule's region, if any.
function lookUp(device, sizes) {
  const table = device.lookup;
  const at = device.layers.findIndex((layer) => DATA.columns.every((column) => layer.sizes[column] === sizes[column]));
  const layer = device.layers[at];
  if (table.measured[at]) return { layer, choices: [{ method: table.measured[at], source: "measured" }] };
  if (device.ours && tooLarge(table, sizes)) return { layer, tooLarge: true, choices: [] };

  const leaves = table.rankings.filter(([, where]) => allHold(where, sizes)).map(([source, , tree]) => ({ source, ...leafAt(tree, sizes) }));
  // Where the derived rule loses to the default, the table holds the default's tree in its place.
  const named = (source) => (source === "rule" && !device.selections[kindOf(sizes)].used ? "default" : source);
  const choices = leaves.flatMap(({ source, methods }) => methods.map((method) => ({ method, source: named(source) })))
    .filter(({ method }) => !refusal(table, method, sizes));
  const region = leaves.find((leaf) => leaf.source === "rule");
  return { layer, region, choices: grouped(choices, (choice) => choice.method).map(([, same]) => same[0]) };
}
