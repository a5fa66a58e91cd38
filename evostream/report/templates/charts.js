// The charts of readings, which all show the same stretch of time. The page joins its scripts into one module.

const [KEY, FIRST, LAST, COUNT, GAP, SCORE, ALARMS, CLUSTER, HEAD] = Array(9).keys(); // as in history.py
const [INK, RED, ORANGE, BLUE, BAND, GRID] = ["#1f2937", "#c81e1e", "#d97706", "#1f6fb2", "#cfe3f5", "#eceff3"];
const CONFIG = { displayModeBar: false, responsive: true, doubleClick: false, showTips: false };
const FIRST_METRICS = 4; // shown where no incident says which matter
const BAND_REACH = 5; // a chart shows a band up to this many times the readings' own range away
const MOST_SHADES = 100;
// A finger that drags over a chart means to scroll the page.
const DRAG = matchMedia("(pointer: coarse)").matches ? false : "zoom";

let data; // as page.py writes it
let columns; // of the history
const view = { range: null, key: 0, member: null, panels: [], onZoom: [] };

const byId = (id) => document.getElementById(id);
const byName = new Intl.Collator("en", { numeric: true }).compare;

// Users' text enters the page only as text nodes, here, or through `literal`.
function make(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

// Plotly reads tags and entities in its labels.
const literal = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

const formats = []; // by digits, as making one takes far longer than using it

function number(value, digits = 6) {
  const size = Math.abs(value);
  if (size && (size < 1e-4 || size >= 1e15)) return Number(value.toPrecision(digits)).toExponential();
  return (formats[digits] ??= new Intl.NumberFormat("en-US", { maximumSignificantDigits: digits })).format(value);
}

// Dates go to Plotly as text with no zone, or it would move them to the reader's own.
function toAxis(time) {
  if (data.axis !== "date") return time;
  const seconds = Math.min(Math.max(time, -6e10), 2.5e11);
  return new Date(Math.round(seconds * 1000)).toISOString().slice(0, -1).replace("T", " ");
}

function fromAxis(place) {
  if (data.axis !== "date") return place;
  const [day, clock = "00"] = place.split(" ");
  return Date.parse(`${day}T${clock.length === 2 ? `${clock}:00` : clock}Z`) / 1000;
}

const moment = (time) => (data.axis === "date" ? toAxis(time).replace(/(:00)?\.000$/, "") : `${data.axis} ${time}`);

function layoutAlong(range, layout) {
  const format = data.axis === "date" ? { type: "date" } : { type: "linear", tickformat: ",~f" };
  return {
    margin: { l: 58, r: 8, t: 4, b: data.axis === "date" ? 36 : 22 },
    font: { family: "system-ui, sans-serif", size: 11, color: INK },
    showlegend: false,
    dragmode: DRAG,
    hoverlabel: { bgcolor: "#fff", font: { color: INK }, align: "left" },
    xaxis: { ...format, range: range.map(toAxis), gridcolor: GRID, zeroline: false, fixedrange: !DRAG },
    ...layout,
  };
}

function shade(start, end, fillcolor, color) {
  const place = { x0: toAxis(start), x1: toAxis(end), yref: "paper", y0: 0, y1: 1 };
  return { type: "rect", ...place, fillcolor, line: { width: 1, color }, layer: "below" };
}

function followDrags(chart) {
  chart.on("plotly_relayout", (change) => {
    if ("xaxis.range[0]" in change) zoom(fromAxis(change["xaxis.range[0]"]), fromAxis(change["xaxis.range[1]"]));
  });
}

function readHistory(bytes) {
  const size = bytes.length / 8;
  const ordered = new Uint8Array(bytes.length);
  for (let byte = 0; byte < 8; byte++) for (let at = 0; at < size; at++) ordered[8 * at + byte] = bytes[byte * size + at];
  const numbers = new Float64Array(ordered.buffer);
  const width = HEAD + data.parts * data.metrics.length;
  const rows = size / width;
  columns = Array.from({ length: width }, (_, at) => numbers.subarray(at * rows, (at + 1) * rows));
}

// The first place from `low` to `high` at which a sorted column reaches the value.
function bisect(column, value, low = 0, high = column.length) {
  while (low < high) {
    const middle = (low + high) >> 1;
    if (column[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

const lesser = (a, b) => (b < a || Number.isNaN(a) ? b : a);
const greater = (a, b) => (b > a || Number.isNaN(a) ? b : a);

// A metric's buckets in view, or with `null` the score's. Those in one pixel are joined, with their extremes.
function bucketsOf(metric, pixels) {
  const [from, to] = view.range;
  const [first, end] = [bisect(columns[KEY], view.key), bisect(columns[KEY], view.key + 1)];
  const start = Math.max(first, bisect(columns[LAST], from, first, end) - 1);
  const stop = Math.min(end, bisect(columns[FIRST], to, first, end) + 1);
  const place = HEAD + data.parts * metric;
  const [min, max, low, high] = metric === null ? [columns[SCORE]] : columns.slice(place, place + data.parts);
  const buckets = [];
  for (let at = start; at < stop; at++) {
    const next = {
      pixel: Math.floor(((columns[FIRST][at] - from) / (to - from)) * pixels),
      first: columns[FIRST][at],
      last: columns[LAST][at],
      count: columns[COUNT][at],
      gap: columns[GAP][at] > 0,
      alarms: columns[ALARMS][at],
      cluster: columns[CLUSTER][at],
      min: min[at],
      max: greater(min[at], max ? max[at] : NaN),
      low: low ? low[at] : NaN,
      high: high ? high[at] : NaN,
    };
    // A band's ends are stored with fewer digits than a reading, which must not put a reading outside.
    const slack = 10 ** (2 - (data.metrics[metric]?.digits ?? 0));
    next.below = next.min < next.low - slack * Math.abs(next.low) ? next.min : NaN;
    next.above = next.max > next.high + slack * Math.abs(next.high) ? next.max : NaN;
    const last = buckets.at(-1);
    if (last?.pixel !== next.pixel) {
      buckets.push(next);
      continue;
    }
    for (const part of ["min", "low", "below"]) last[part] = lesser(last[part], next[part]);
    for (const part of ["max", "high", "above", "last"]) last[part] = greater(last[part], next[part]);
    for (const part of ["count", "alarms"]) last[part] += next[part];
  }
  return buckets;
}

// The stretches that have the part and no gap, so that a gap is drawn as one.
function unbroken(buckets, part) {
  const stretches = [[]];
  for (const bucket of buckets) {
    if (bucket.gap || Number.isNaN(bucket[part])) stretches.push([]);
    if (!Number.isNaN(bucket[part])) stretches.at(-1).push(bucket);
  }
  return stretches.filter((stretch) => stretch.length);
}

function describe(bucket, metric) {
  const digits = metric === null ? 3 : data.metrics[metric].digits;
  const between = (low, high, kept) => [...new Set([number(low, kept), number(high, kept)])].join(" to ");
  const rows = `${number(bucket.count)} rows from `;
  const lines = [(bucket.count > 1 ? rows : "") + moment(bucket.first)];
  lines.push(Number.isNaN(bucket.min) ? "missing" : between(metric === null ? bucket.max : bucket.min, bucket.max, digits));
  if (data.isMonitor && !Number.isNaN(bucket.low)) lines.push(`expected ${between(bucket.low, bucket.high, digits - 3)}`);
  if (metric === null && bucket.count === 1 && bucket.cluster >= 0 && !data.isMonitor) lines.push(`cluster ${bucket.cluster}`);
  return lines;
}

// All readings, and the band unless it strays far from its own quartile. A young one is very wide, and would flatten them.
function heightsOf(buckets, isLog) {
  const sorted = (part) => Float64Array.from(buckets, (b) => (isLog ? Math.log10(b[part]) : b[part])).filter(Number.isFinite).sort();
  const [min, max, low, high] = ["min", "max", "low", "high"].map(sorted);
  const extent = max.at(-1) - min[0];
  const band = [low[low.length >> 2], high.at(-1 - (high.length >> 2))];
  const near = extent
    ? [Math.max(low[0], band[0] - extent / 2, min[0] - BAND_REACH * extent), Math.min(high.at(-1), band[1] + extent / 2, max.at(-1) + BAND_REACH * extent)]
    : band;
  const ends = [min[0], max.at(-1), ...near].filter(Number.isFinite);
  if (!ends.length) return [0, 1];
  const [bottom, top] = [Math.min(...ends), Math.max(...ends)];
  const margin = 0.08 * (top - bottom || Math.abs(top) || 1);
  return [bottom - margin, top + margin];
}

function trace(points, style) {
  const x = points.map((point) => point && toAxis(point[0]));
  return { type: "scatter", mode: "lines", hoverinfo: "skip", x, y: points.map((point) => point && point[1]), ...style };
}

function draw(panel) {
  const { chart, metric } = panel;
  const buckets = (panel.buckets = bucketsOf(metric, chart.clientWidth / 1.5));
  const feature = data.metrics[metric]?.feature;
  // A detector has no band for each row. It has the range that the chosen alarm was held against.
  const usual = view.member?.reasons.find((reason) => reason.feature === feature)?.usual;
  if (usual) for (const bucket of buckets) [bucket.low, bucket.high] = usual;
  const within = buckets.filter((b) => b.last >= view.range[0] && b.first <= view.range[1]);
  const isLog = Boolean(panel.log?.checked);
  const range = metric === null ? [-0.05, 1.08] : heightsOf(within, isLog);
  const [floor, ceiling] = [2 * range[0] - range[1], 2 * range[1] - range[0]].map((end) => (isLog ? 10 ** end : end));
  const edge = (stretch, part) =>
    stretch.flatMap((b) => [...new Set([b.first, b.last])].map((time) => [time, Math.min(Math.max(b[part], floor), ceiling)]));
  const band = unbroken(buckets, "low").flatMap((s) => [...edge(s, "low"), ...edge(s, "high").reverse(), null]);
  const stretches = unbroken(buckets, "min");
  const ends = (b) => (b.count > 1 && metric !== null ? [[b.first, b.min], [b.last, b.max]] : [[b.first, b.max]]);
  let marked = buckets.flatMap((b) => [[b.first, b.below], [b.last, b.above]]).filter((point) => !Number.isNaN(point[1]));
  if (!data.isMonitor) marked = buckets.filter((b) => b.alarms && (metric === null || b.count === 1)).flatMap(ends);
  const traces = [
    trace(band, { name: "band", fill: "toself", fillcolor: `${BAND}cc`, line: { width: 0 } }),
    trace(stretches.flatMap((s) => [...s.flatMap(ends), null]), { name: "reading", line: { color: INK, width: 1 } }),
    trace(stretches.filter((s) => s.length === 1).flatMap((s) => ends(s[0])), { mode: "markers", marker: { color: INK, size: 3 } }),
    trace(marked, { name: "marked", mode: "markers", marker: { color: RED, size: 5 } }),
    trace(buckets.map((b) => [b.first, Number.isNaN(b.max) ? (floor + ceiling) / 2 : b.max]), {
      line: { width: 0 },
      hoverinfo: "text",
      hovertext: buckets.map((b) => describe(b, metric).join("<br>")),
    }),
  ];
  const isConcerned = (one) => metric === null || one === view.member || one.reasons.some((r) => r.feature === feature);
  const shapes = data.events
    .flatMap((event) => event.members)
    .filter((one) => (data.isMonitor || one === view.member) && one.key === view.key && isInView(one) && isConcerned(one))
    .slice(0, MOST_SHADES)
    .map((one) => shade(one.start, one.end ?? data.span[1], ...(one === view.member ? ["#f0932b3d", ORANGE] : ["#f0932b14", "#f0932b66"])));
  const yaxis = { type: isLog ? "log" : "linear", range, fixedrange: true, gridcolor: GRID, zeroline: false, nticks: 5, ticklabelstandoff: 3 };
  const layout = layoutAlong(view.range, { shapes, hovermode: "x", yaxis: { ...yaxis, automargin: true, exponentformat: "SI" } });
  // The readout names the time itself.
  Object.assign(layout.xaxis, { hoverformat: data.axis === "date" ? " " : ",~f" });
  if (!stretches.length) layout.annotations = [{ text: "No readings in this time", showarrow: false, xref: "paper", yref: "paper" }];
  const isNew = !chart.data;
  Plotly.react(chart, traces, layout, CONFIG);
  if (isNew) followDrags(chart);
}

const isInView = (one) => one.start <= view.range[1] && (one.end ?? Infinity) >= view.range[0];

// A hundred charts are slow to draw. Those in sight come at once, and the rest one by one, the nearest first.
function drawPanels(waiting) {
  const distance = ({ chart }) => Math.abs(chart.getBoundingClientRect().top - innerHeight / 2);
  waiting.sort((a, b) => distance(a) - distance(b));
  do draw(waiting.shift());
  while (waiting.length && distance(waiting[0]) < innerHeight / 2);
  byId("charts").ariaBusy = waiting.length > 0;
  if (waiting.length) view.timer = setTimeout(drawPanels, 20, waiting);
}

function zoom(from, to) {
  const margin = 0.02 * (data.span[1] - data.span[0]) || 1;
  const [first, last] = [data.span[0] - margin, data.span[1] + margin];
  const width = Math.min(Math.max(to - from, 4 * data.step || margin), last - first);
  const start = Math.min(Math.max(from, first), last - width);
  view.range = [start, start + width];
  clearTimeout(view.timer);
  if (view.panels.length) drawPanels([...view.panels]);
  for (const listener of view.onZoom) listener();
}

function readByKeys(panel, readout, event) {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!step || !panel.buckets?.length) return;
  event.preventDefault();
  const times = panel.buckets.map((bucket) => bucket.first);
  const now = panel.cursor ?? view.member?.start ?? view.range[0];
  const at = Math.min(Math.max(bisect(times, now) + (panel.cursor === undefined ? 0 : step), 0), times.length - 1);
  panel.cursor = times[at];
  readout.textContent = describe(panel.buckets[at], panel.metric).join(" · ");
  Plotly.Fx.hover(panel.chart, [{ curveNumber: 4, pointNumber: at }]);
}

function panelFor(metric) {
  const { feature, unit, isSkewed } = data.metrics[metric] ?? { feature: "score" };
  const chart = make("div", { class: "chart", tabindex: 0, role: "group", "aria-label": `Chart of ${feature}` });
  const readout = make("span", { class: "note", "aria-live": "polite" });
  const caption = make("figcaption", {}, make("b", {}, make("bdi", {}, feature), unit && `, ${unit}`), readout);
  const panel = { metric, chart, figure: make("figure", {}, caption, chart) };
  // A logarithmic scale would hide a fall to zero.
  if (metric !== null && !columns[HEAD + data.parts * metric].some((value) => value <= 0)) {
    panel.log = make("input", { type: "checkbox", ...(isSkewed && { checked: "" }) });
    panel.log.onchange = () => draw(panel);
    caption.append(make("label", { class: "note" }, panel.log, " log scale"));
  }
  chart.onkeydown = (event) => readByKeys(panel, readout, event);
  return panel;
}

// The chosen incident's metrics come first, in the order of their blame.
function showCharts(from, to) {
  const holder = byId("charts");
  if (!holder) return zoom(from, to);
  const own = data.metricsOfKeys[view.key] ?? [];
  const reasons = view.member?.key === view.key ? view.member.reasons : [];
  const blamed = reasons.flatMap((reason) => own.filter((metric) => data.metrics[metric].feature === reason.feature));
  const first = blamed.length ? blamed : own.slice(0, FIRST_METRICS);
  const metrics = [...first, ...(data.hasScores ? [null] : []), ...(byId("every").checked ? own.filter((m) => !first.includes(m)) : [])];
  byId("every").parentNode.hidden = first.length === own.length;
  if (byId("key")) byId("key").value = view.key;
  for (const panel of view.panels) Plotly.purge(panel.chart);
  view.panels = view.key < data.metricsOfKeys.length ? metrics.map(panelFor) : [];
  holder.replaceChildren(...view.panels.map((panel) => panel.figure));
  if (!view.panels.length) holder.append(make("p", {}, "There was no room to keep the readings of this key."));
  zoom(from, to);
}

function setUpCharts() {
  if (!byId("charts")) return;
  const moves = { earlier: [-0.5, 0.5], later: [0.5, 1.5], closer: [0.25, 0.75], farther: [-0.5, 1.5] };
  for (const [id, shares] of Object.entries(moves)) {
    byId(id).onclick = () => zoom(...shares.map((share) => view.range[0] + share * (view.range[1] - view.range[0])));
  }
  byId("whole").onclick = () => zoom(-Infinity, Infinity);
  byId("every").onchange = () => showCharts(...view.range);
  const keys = byId("key");
  if (!keys) return;
  const options = data.keys.map((key, at) => new Option(key, at));
  keys.append(...options.sort((a, b) => byName(a.text, b.text)));
  keys.onchange = () => showKey(Number(keys.value));
}
