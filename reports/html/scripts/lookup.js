// The choice of a method, as `Table.lookup` makes it. tests/reports/test_html.py holds the two together.

// A layer's columns, what follows from them, and the features that rules test.
function sizesOf(columns) {
  const s = { ...columns };
  s.span_h = (s.kernel_h - 1) * s.dilation_h + 1;
  s.span_w = (s.kernel_w - 1) * s.dilation_w + 1;
  s.out_height = Math.floor((s.height + s.pad_top + s.pad_bottom - s.span_h) / s.stride_h) + 1;
  s.out_width = Math.floor((s.width + s.pad_left + s.pad_right - s.span_w) / s.stride_w) + 1;
  s.kernel_side = Math.min(s.kernel_h, s.kernel_w);
  s.group_in_channels = s.in_channels / s.groups;
  s.group_out_channels = s.out_channels / s.groups;
  for (const [name, factors] of Object.entries(DATA.features)) s[name] = factors.reduce((product, factor) => product * s[factor], 1);
  return s;
}

const kindOf = (sizes) => `${sizes.dtype} ${sizes.layout}`;
const within = (ranges, sizes) => ranges.every(([feature, low, high]) => sizes[feature] >= low && sizes[feature] <= (high ?? Infinity));
const RELATIONS = { "==": (a, b) => a === b, "<=": (a, b) => a <= b, ">=": (a, b) => a >= b, "%": (a, b) => a % b === 0 };

// Why the table cannot give this method for a layer that was not measured. Empty if it can.
function refusal(table, method, sizes) {
  if (table.only.length && !table.only.includes(method)) return "this report leaves it out";
  if (table.setAside.includes(method)) return "its kernels fail the self-test with this driver";
  const own = new Map(table.own).get(method);
  if (own) {
    const holds = ([column, relation, value]) => RELATIONS[relation](sizes[column], value);
    return own.alternatives.some((conditions) => conditions.every(holds)) ? "" : "it was not timed on, or declared for, such a layer";
  }
  const requirements = new Map(table.requirements).get(method);
  if (!requirements) return "the table does not know it";
  const fails = (need) => {
    const values = need.columns.map((column) => sizes[column]);
    const among = (options) => options.some((option) => option.every((value, at) => value === values[at]));
    return (need.at_most !== null && most(values) > need.at_most) || among(need.refused) || (need.allowed.length && !among(need.allowed));
  };
  return requirements.find(fails)?.reason ?? "";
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

  const regionIn = (regions) => regions?.find((one) => within(one.ranges, sizes));
  const region = regionIn(table.rules[kindOf(sizes)]);
  const choices = [
    // Where the derived rule loses to the default, the table holds the default's tree in its place.
    [device.selections[kindOf(sizes)]?.used ? "rule" : "default", region?.methods],
    ["default", regionIn(table.defaults[sizes.dtype])?.methods],
    ["fallback", table.lastResort],
  ]
    .flatMap(([source, methods = []]) => methods.map((method) => ({ method, source })))
    .filter(({ method }) => !refusal(table, method, sizes));
  return { layer, region, choices: grouped(choices, (choice) => choice.method).map(([, same]) => same[0]) };
}
