// The clusters along any two axes. A skewed feature comes on the model's scale, and is shown in the user's units.

const OUTLINE = Array.from({ length: 73 }, (_, at) => (at * Math.PI) / 36);

function drawClusters(picked) {
  const { axes, ids, colours, shares, centres, deviations, correlations, dots, isAlarm, isDormant } = data.clusters;
  const [across, up] = ["across", "up"].map((id) => Number(byId(id).value));
  const isFlat = across === up;
  const inUnits = (axis, value) => number(axes[axis].ticks ? axes[axis].origin + axes[axis].width * Math.sinh(value) : value, 5);
  const traces = [false, true].map((alarm) => {
    const rows = [...isAlarm.keys()].filter((row) => isAlarm[row] === alarm && dots[across][row] !== null && dots[up][row] !== null);
    return {
      mode: "markers",
      x: rows.map((row) => dots[across][row]),
      y: rows.map((row) => (isFlat ? 0 : dots[up][row])),
      marker: alarm ? { color: RED, size: 6 } : { color: "#8b94a3", size: 4, opacity: 0.45 },
      hoverinfo: "text",
      hovertext: rows.map((row) => [...new Set([across, up])].map((axis) => inUnits(axis, dots[axis][row])).join("; ")),
    };
  });
  const ends = [[], []];
  ids.forEach((id, at) => {
    const [x, y, width, height] = [centres[at][across], centres[at][up], deviations[at][across], deviations[at][up]];
    if (x === null || y === null) return;
    const phase = Math.acos(correlations[at][across][up]);
    const steps = OUTLINE.map((angle) => angle - Math.PI);
    // Along one axis a cluster is a bell curve, as high as its share.
    const outline = isFlat
      ? { x: steps.map((z) => x + z * width), y: steps.map((z) => shares[at] * Math.exp(-(z ** 2) / 2)) }
      : { x: OUTLINE.map((a) => x + 2 * width * Math.cos(a)), y: OUTLINE.map((a) => y + 2 * height * Math.cos(a - phase)) };
    const look = { opacity: picked === undefined || picked === at ? 1 : 0.15, hoverinfo: "text", hovertext: `cluster ${id}` };
    const line = { color: colours[at], width: picked === at ? 3 : 1.5, dash: isDormant[at] ? "dash" : "solid" };
    traces.push({ ...outline, ...look, name: `cluster ${id}`, mode: "lines", line, fill: "toself", fillcolor: `${colours[at]}1a`, hoveron: "points" });
    if (!isFlat) traces.push({ x: [x], y: [y], ...look, mode: "markers", marker: { color: colours[at], size: 7, symbol: "cross" } });
    ends[0].push(...outline.x);
    ends[1].push(...outline.y);
  });
  // The frame takes in rows up to the clusters' own extent away, so that one wild row cannot shrink them to a dot.
  const axisFor = (axis, side) => {
    const [low, high] = [Math.min(...ends[side]), Math.max(...ends[side])];
    const near = dots[axis].filter((value) => value !== null && value > 2 * low - high && value < 2 * high - low);
    const [first, last] = [Math.min(low, ...near), Math.max(high, ...near)];
    const { label, origin, width, ticks } = axes[axis];
    const title = literal(label.split(", led by")[0].slice(0, 50)) + (ticks ? " (skewed scale)" : "");
    return {
      title: { text: title, standoff: 8 },
      ...(last > first && { range: [first - 0.05 * (last - first), last + 0.05 * (last - first)] }),
      ...(ticks && { tickvals: ticks.map((tick) => Math.asinh((tick - origin) / width)), ticktext: ticks.map((tick) => number(tick)) }),
      ...{ type: "linear", gridcolor: GRID, zeroline: false, automargin: true, fixedrange: !DRAG },
    };
  };
  const yaxis = isFlat ? { title: { text: "share of the rows" }, tickformat: ".0%", gridcolor: GRID } : axisFor(up, 1);
  const layout = layoutAlong([], { xaxis: axisFor(across, 0), yaxis, hovermode: "closest" });
  Plotly.react(byId("scatter"), traces, layout, { ...CONFIG, doubleClick: "reset" });
}

function setUpClusters() {
  const { axes } = data.clusters;
  const cards = [...document.querySelectorAll("#cards button")];
  const hasPrincipal = axes.at(-1).label.startsWith("principal axis 2");
  let picked;
  ["across", "up"].forEach((id, side) => {
    byId(id).append(...axes.map((axis, at) => new Option(axis.label, at)));
    // Features can be read where principal axes cannot, and two of them are enough to tell a few clusters apart.
    byId(id).value = hasPrincipal && cards.length > 4 ? axes.length - 2 + side : Math.min(side, axes.length - 1);
    byId(id).onchange = () => drawClusters(picked);
  });
  cards.forEach((card, at) => {
    card.onclick = () => {
      picked = picked === at ? undefined : at;
      cards.forEach((other, place) => other.setAttribute("aria-pressed", place === picked));
      drawClusters(picked);
    };
  });
  drawClusters(picked);
}
