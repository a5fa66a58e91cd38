// The overview, the list, and the facts of the chosen entry. An event is one incident, or one on each of several keys.

const PAGE = 100; // entries added to the list at a time
const LANES = 12; // in the overview; the last is for all others
const ROWS_AROUND = 30; // an incident is shown with at least this many rows on each side
const KINDS = {
  spike: "a spike",
  shift: "the level moved",
  noise: "noisier than usual",
  stuck: "the value stopped changing",
  missing: "no readings",
  season: "wrong for the time",
  correlation: "out of step with the other metrics",
};
const STATES = { open: "still open", closed: "closed", accepted: "accepted as the new normal" };
const lengthOf = (one) => (one.end ?? data.span[1]) - one.start;
const ORDERS = {
  worst: () => 0,
  newest: (a, b) => b.start - a.start,
  oldest: (a, b) => a.start - b.start,
  longest: (a, b) => lengthOf(b) - lengthOf(a),
  widest: (a, b) => b.members.length - a.members.length,
};

let chosen = null;
let listed = PAGE;

const featuresOf = (event) => [...new Set(event.members.flatMap((one) => one.reasons.map((reason) => reason.feature)))];
const few = (names, most) => names.slice(0, most).join(", ") + (names.length > most ? ` and ${names.length - most} more` : "");
const reasonText = ({ feature, seen, unit, expected }) => `${feature} is ${seen}${unit && ` ${unit}`}${expected && `, expected ${expected}`}`;

function entryFor(event) {
  const [worst] = event.members;
  const keys = event.members.map((one) => data.keys[one.key]);
  const what = few(featuresOf(event), 2) || (data.isMonitor ? "all metrics" : "no reasons were kept");
  const name = data.isMonitor || data.axis === "row" ? event.began : `${event.began}, row ${worst.id}`;
  const button = make(
    "button",
    { "aria-current": event === chosen },
    make("span", { class: "top" }, make("b", {}, name), make("span", { class: "note" }, `score ${event.peak.toFixed(3)}`)),
    data.isMonitor
      ? make("span", {}, make("bdi", {}, what), `: ${worst.kind}, ${event.lasted}`, event.end === null && make("b", { class: "urgent" }, " (open)"))
      : make("bdi", {}, worst.reasons.length ? reasonText(worst.reasons[0]) : what),
    worst.place && make("bdi", { class: "note" }, worst.place),
    data.isFleet && make("span", { class: "note" }, keys.length > 1 && `${keys.length} keys: `, make("bdi", {}, few(keys, 3))),
  );
  button.onclick = () => choose(event, worst, true);
  return (event.button = button);
}

function showList() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const matching = data.events
    .filter((event) => words.every((word) => event.text.includes(word)))
    .filter((event) => !byId("only-open")?.checked || event.end === null)
    .filter((event) => !byId("in-view")?.checked || isInView(event))
    .sort(ORDERS[byId("sort").value]);
  byId("list").replaceChildren(...matching.slice(0, listed).map((event) => make("li", {}, entryFor(event))));
  byId("listed").textContent = `${number(matching.length)} of ${number(data.events.length)} listed`;
  byId("more").hidden = matching.length <= listed;
}

function table(headings, rows) {
  const head = make("thead", {}, make("tr", {}, headings.map((heading) => make("th", { scope: "col" }, heading))));
  return make("table", {}, head, make("tbody", {}, rows.map((cells) => make("tr", {}, cells.map((cell) => make("td", {}, cell))))));
}

function factsOf(one) {
  const facts = data.isMonitor
    ? { Began: one.began, Paged: one.opened, Ended: one.ended, Lasted: one.lasted, State: STATES[one.state], "Peak score": one.peak.toFixed(3) }
    : { Row: one.id, ...(one.place && { Source: one.place }), ...(data.axis !== "row" && { Time: one.began }), Score: one.peak.toFixed(3) };
  if (one.end === null) delete facts.Ended;
  if (typeof one.real === "boolean") facts.Verdict = one.real ? "real" : "expected";
  if (one.verdicts) facts["Verdicts on similar rows"] = one.verdicts;
  const terms = Object.entries(facts).map(([term, fact]) => make("div", {}, make("dt", {}, term), make("dd", {}, fact)));
  const headings = data.isMonitor ? ["Metric", "Blame", "First bad value", "Expected"] : ["Feature", "Blame", "Value", "Usual range"];
  const reasons = one.reasons.map((r) => [make("bdi", {}, r.feature), `${Math.round(100 * r.share)}%`, `${r.seen} ${r.unit}`.trim(), r.expected]);
  return [make("dl", {}, terms), reasons.length > 0 && make("div", { id: "reasons", class: "scroll" }, table(headings, reasons))];
}

function membersOf(event) {
  const rows = event.members.map((one) => {
    const button = make("button", { "aria-current": one === view.member }, make("bdi", {}, data.keys[one.key]));
    button.onclick = () => showMember(one);
    one.button = button;
    return [button, one.began, one.ended, one.peak.toFixed(3)];
  });
  const list = make("div", { id: "members", class: "scroll" }, table(["Key", "Began", "Ended", "Peak score"], rows));
  return [make("p", {}, `This happened on ${rows.length} keys at once.`), list];
}

function showMember(one) {
  for (const other of chosen.members) other.button?.setAttribute("aria-current", other === one);
  Object.assign(view, { member: one, key: one.key });
  const title = data.isMonitor ? `Incident #${one.id}` : `Alarm at row ${one.id}`;
  const where = data.isFleet ? [" on ", make("bdi", {}, data.keys[one.key])] : [];
  byId("detail-title").replaceChildren(title, ...where, data.isMonitor ? `: ${KINDS[one.kind] ?? one.kind}` : "");
  byId("member").replaceChildren(...factsOf(one).filter(Boolean));
  const around = Math.max(lengthOf(one), ROWS_AROUND * data.step);
  showCharts(one.start - around, one.start + lengthOf(one) + around);
}

function mark(event) {
  chosen?.button?.setAttribute("aria-current", false);
  chosen = event;
  chosen?.button?.setAttribute("aria-current", true);
}

function choose(event, member, byReader) {
  mark(event);
  byId("facts").replaceChildren(...(event.members.length > 1 ? membersOf(event) : []), make("div", { id: "member" }));
  showMember(member);
  // On a narrow screen the charts lie below the list, out of sight.
  if (byReader && byId("back").offsetParent) {
    byId("detail").focus({ preventScroll: true });
    byId("detail").scrollIntoView();
  }
}

// The facts of one key's incident must not stand above another key's charts.
function showKey(key) {
  const member = chosen?.members.find((one) => one.key === key);
  if (member) return showMember(member);
  mark(null);
  Object.assign(view, { member: null, key });
  byId("detail-title").replaceChildren("Readings of ", make("bdi", {}, data.keys[key]));
  byId("facts").replaceChildren();
  showCharts(...view.range);
}

function drawOverview() {
  const chart = byId("overview");
  const laneOf = (one) => (data.isFleet ? data.keys[one.key] : (one.reasons[0]?.feature ?? "all"));
  const marks = data.events.flatMap((event) => event.members.map((one) => ({ event, one, lane: laneOf(one) })));
  marks.forEach((one, at) => (one.at = at));
  const lanes = [...new Set(marks.map((one) => one.lane))]; // the worst first
  const names = lanes.slice(0, lanes.length > LANES ? LANES - 1 : LANES).sort(byName);
  if (lanes.length > LANES) names.push(`${lanes.length - names.length} others`);
  const peaks = marks.map(({ one }) => one.peak);
  const [least, most] = [Math.min(...peaks), Math.max(...peaks)];
  const heightOf = (one) => 14 - (9 * (most - one.peak)) / (most - least || 1);
  const traces = [false, true].map((isOpen) => {
    const own = marks.filter(({ one }) => (one.end === null) === isOpen);
    const color = isOpen ? RED : ORANGE;
    const points = own.flatMap(({ one, lane }) => {
      const height = names.includes(lane) ? names.indexOf(lane) : LANES - 1;
      return [...[0, 0.5, 1].map((share) => [one.start + share * lengthOf(one), height]), null];
    });
    const text = ({ one, lane }) => `${literal(lane.slice(0, 60))}<br>${one.began}${data.isMonitor ? `, ${one.lasted}` : ""}`;
    return trace(points, {
      mode: "lines+markers",
      line: { color, width: 5 },
      marker: { symbol: "line-ns", size: own.flatMap(({ one }) => [heightOf(one), 0, heightOf(one), 0]), line: { color, width: 3 } },
      hoverinfo: "text",
      hovertext: own.flatMap((one) => Array(4).fill(text(one))),
      meta: own.map((one) => one.at),
    });
  });
  const room = Math.round(chart.clientWidth / 22);
  const ticktext = names.map((name) => literal(name.length > room ? `${name.slice(0, room / 2)}…${name.slice(-room / 2)}` : name));
  const yaxis = { tickvals: [...names.keys()], ticktext, range: [names.length - 0.4, -0.6], fixedrange: true, automargin: true };
  chart.style.height = `${50 + 21 * names.length}px`;
  const layout = () => {
    const margin = 0.02 * (data.span[1] - data.span[0]) || 1;
    const shapes = byId("charts") ? [shade(...view.range, `${BLUE}18`, BLUE)] : [];
    const look = { gridcolor: GRID, zeroline: false, ticklabelstandoff: 6 };
    return layoutAlong([data.span[0] - margin, data.span[1] + margin], { yaxis: { ...yaxis, ...look }, shapes, hovermode: "closest" });
  };
  Plotly.newPlot(chart, traces, layout(), CONFIG);
  view.onZoom.push(() => Plotly.react(chart, traces, layout(), CONFIG));
  followDrags(chart);
  chart.on("plotly_click", ({ points: [point] }) => {
    const { event, one } = marks[traces[point.curveNumber].meta[point.pointNumber >> 2]];
    choose(event, one, true);
  });
}

function setUpIncidents() {
  for (const event of data.events) {
    const words = event.members.flatMap((one) => [data.isFleet ? data.keys[one.key] : "", one.kind, one.state, one.began, one.place]);
    event.text = [...words, ...featuresOf(event)].join(" ").toLowerCase();
  }
  choose(data.events[0], data.events[0].members[0], false);
  showList();
  drawOverview();
  for (const id of ["search", "sort", "only-open", "in-view"]) byId(id)?.addEventListener("input", showList);
  view.onZoom.push(() => byId("in-view")?.checked && showList());
  byId("more").onclick = () => {
    listed += PAGE;
    showList();
    byId("list").children[listed - PAGE].firstChild.focus();
  };
  byId("list").onkeydown = (event) => {
    const item = event.target.parentNode;
    const next = { ArrowDown: item.nextSibling, ArrowUp: item.previousSibling }[event.key];
    if (!next) return;
    event.preventDefault();
    next.firstChild.focus();
  };
}
