// What each word means. An element with `data-term` shows that when it is pointed at, tapped or focused.

const TERMS = new Map(Object.entries({
  ACL: "Arm Compute Library chooses a convolution method by hand-written rules. Three of its versions are compared here.",
  "clock time": "The time of one run among back-to-back runs, by the host's clock. For a small layer on a GPU it is mostly the cost of launching.",
  configuration: "One value for each of a method's parameters.",
  default: "The method and parameters that a layer gets with no tuning.",
  "device time": "The time of one run while the device's queue is never empty. It is what a layer costs inside a whole network.",
  error: "The norm of the difference from a float64 reference, over the norm of that reference.",
  finalist: "A fast trial that was then checked on every element, and timed again in turn with its rivals. Only a finalist can win.",
  gain: "The default's time over the winner's. Where the clock cannot tell them apart on a GPU, their device times are compared.",
  "geometric mean": "The average for ratios. Twice as fast on one layer and half as fast on another come to 1.",
  "GFLOP/s": "Billions of operations a second, counting the multiplies and adds of a plain convolution, whatever the method.",
  layer: "One convolution, known by its shape. 56x56x64->128 is the input's height, width and channels, and the output's channels. Then k is the kernel, b the batch, s the stride, p the padding, d the dilation and g the groups.",
  layout: "The order of a tensor in memory. In nhwc the channels of a pixel lie together, and in nchw each channel is a whole image.",
  "left out": "Convolutions that are not in the total, because they have no winner or cannot be tuned.",
  method: "An algorithm for convolution: direct sums, a matrix product (gemm, implicit-gemm), or a transform that saves multiplies (winograd, fft).",
  noisy: "The times varied so much that another finalist may be faster than the winner.",
  "of bound": "The least time that the peak rates allow the winner's kernels, over its clock time, and which rate sets that limit. Near 100%, these kernels can go no faster.",
  parameters: "A method's settings, such as tile and work-group sizes. They change its speed, and the search looks for the best.",
  "peak rates": "The most that this device was measured to do: each kind of arithmetic, a large copy, and the launch of an empty kernel. Those named mma use the matrix units.",
  roofline: "The most that the peak rates allow a plain convolution whose data is not in a cache. Memory sets its sloping part, and arithmetic its flat part.",
  rule: "A small decision tree, fitted to the measured layers, that chooses a method for a layer that was not measured.",
  screened: "A trial is screened: timed briefly and checked on a sample of its output. A result that was only screened cannot win.",
  search: "The trials of one method on one layer. A sweep gives more trials to the searches that can gain most.",
  share: "The layer's clock time, times its uses, as a part of the total of the layers that match the filter.",
  slowdown: "A time over the winner's time. Where the clock cannot tell them apart on a GPU, their device times are compared.",
  spread: "The interquartile range of the timing samples. Differences smaller than this may be noise.",
  stale: "Measured under another driver, or with kernels that have since changed.",
  step: "A part of a model as it runs, such as a convolution with the operations that are fused to it, a pooling or a formula.",
  tied: "Another method is within 2% of the winner.",
  trial: "One configuration of a method that was built, checked and timed on one layer.",
  type: "The type of the numbers: f32 and f16 are floats of 32 and 16 bits, and the qasymm8 types are quantised to 8 bits.",
  uses: "How often the layer occurs in the networks that match the filter.",
  variance: "The part of the variance of log time that a parameter explains by itself, less what chance would explain. A search changes several at once, so the parts overlap and prove no cause.",
  winner: "The fastest finalist within the limits on error and workspace.",
  workspace: "The device memory that a method needs beside the input, the weights and the output.",

  "build-error": "The driver's compiler refused the kernel.",
  "build-timeout": "The driver's compiler took too long.",
  "context-lost": "The driver lost its connection to the device.",
  crash: "The process that ran the kernel died.",
  inaccurate: "The result was timed, but its error is over the limit.",
  "launch-refused": "The driver would not launch the kernel, most often because it needs too many registers.",
  "machine-down": "The trial was running when the machine stopped.",
  "out-of-memory": "The device or the host ran out of memory.",
  "over-workspace": "The configuration needs more memory than --max-workspace allows.",
  spills: "The kernel was not run, because a mobile GPU's compiler could not keep its values in registers.",
  timeout: "The kernel ran for too long.",
  "too-large": "The buffers do not fit the device's memory or 32-bit indices.",
  wrong: "The output was past any error limit or partly unwritten, or the kernel wrote outside a buffer.",

  batch: "The number of images in one run.",
  channel_pairs: "A group's input channels times its output channels.",
  dilation_area: "The dilation's height times its width. It is 1 with no dilation.",
  group_in_channels: "The input channels of one group. It is 1 in a depthwise layer.",
  group_out_channels: "The output channels of one group.",
  groups: "The number of parts into which the channels are split, each convolved by itself.",
  in_channels: "The input's channels.",
  kernel_area: "The kernel's height times its width.",
  kernel_h: "The kernel's height.",
  kernel_side: "The kernel's shorter side.",
  macs: "The multiply-adds of a plain convolution, which is the layer's amount of work.",
  out_channels: "The output's channels.",
  out_height: "The output's height.",
  outputs: "The number of values in the output.",
  pixels: "The batch times the output's height and width.",
  reduction: "The number of products that are summed into one output value.",
  stride_area: "The stride's height times its width.",
}));

const term = (name, text = name) => make("span.term", { tabindex: 0, "data-term": name }, text);

function explain(element) {
  const tip = document.getElementById("tip");
  document.querySelector("[aria-describedby=tip]")?.removeAttribute("aria-describedby");
  tip.hidden = !element;
  if (!element) return;
  element.setAttribute("aria-describedby", "tip");
  tip.textContent = TERMS.get(element.dataset.term);
  const box = element.getBoundingClientRect();
  const fitsBelow = box.bottom + tip.offsetHeight + 12 < innerHeight;
  tip.style.left = `${Math.max(8, Math.min(box.left, document.body.clientWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${scrollY + (fitsBelow ? box.bottom + 6 : box.top - tip.offsetHeight - 6)}px`;
}

for (const type of ["mouseover", "focusin"]) addEventListener(type, (event) => explain(event.target.closest?.("[data-term]")));
addEventListener("keydown", (event) => event.key === "Escape" && explain(null));
