// Elements, tables and line charts. Every string goes in as text, never as markup.
const COLOURS = ["#1f5fd0", "#d9730d", "#1a8f5a", "#9147c9", "#c2365a", "#8a6d1d"];
const GREY = "#7c8594";

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(child => child != null && child !== false));
  return node;
}

const element = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const note = text => element("p", {class: "note"}, text);
const section = (title, caption, ...body) =>
  element("section", {}, element("h2", {}, title), caption && note(caption), ...body);

const fixed = (value, digits = 4) => value == null ? "" : value.toFixed(digits);
const signed = (value, digits = 4) => value == null ? "" : (value >= 0 ? "+" : "") + value.toFixed(digits);
const percent = (value, digits = 0) => value == null ? "" : (100 * value).toFixed(digits) + "%";
const brief = value => value == null ? "" : String(Number(value.toPrecision(3)));
const tokens = count => count >= 2 ** 20 && count % 2 ** 20 === 0 ? count / 2 ** 20 + "M"
  : count >= 1024 && count % 1024 === 0 ? count / 1024 + "k" : String(count);
const listed = names => new Intl.ListFormat("en-GB").format(names);
const quoted = word => /^[\w./:=,+-]+$/.test(word) ? word : "'" + word.replaceAll("'", "'\\''") + "'";
const command = words => element("pre", {}, words.map(word => quoted(String(word))).join(" "));

// A cell is text, or a td.
function table(header, rows, kind = "") {
  const cell = value => value instanceof HTMLTableCellElement ? value : element("td", {}, String(value ?? ""));
  return element("div", {class: "scroll"}, element("table", {class: kind},
    element("tr", {}, header.map(name => element("th", {}, name))),
    rows.map(row => element("tr", {}, row.map(cell)))));
}

function roundTicks(low, high) {
  const rough = (high - low) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find(multiple => multiple * power >= rough);
  const ticks = [];
  for (let i = Math.ceil(low / step); i * step <= high; i++) ticks.push(Number((i * step).toPrecision(6)));
  return ticks;
}

// A series is {name, points: [[x, y, label]], colour, dashed, dots}, and a mark is {x, label}.
function lineChart(allSeries, {xLabel, yLabel, mark}) {
  const series = allSeries.map(one => ({...one, points: one.points.filter(([, y]) => y != null)}))
    .filter(one => one.points.length > 0);
  if (series.length === 0) return note("Nothing to draw yet.");
  const [width, height, left, right, top, bottom] = [480, 300, 58, 466, 26, 254];
  const points = series.flatMap(one => one.points);
  const xHigh = points.reduce((most, [x]) => Math.max(most, x), mark?.x ?? 1);
  const xLow = points.reduce((found, [x]) => Math.min(found, x), 0);
  const least = points.reduce((found, [, y]) => Math.min(found, y), Infinity);
  const most = points.reduce((found, [, y]) => Math.max(found, y), -Infinity);
  const pad = (most - least) * 0.06 || 0.01;
  const x = value => left + (right - left) * (value - xLow) / (xHigh - xLow || 1);
  const y = value => bottom - (bottom - top) * (value - least + pad) / (most - least + 2 * pad);
  const label = (atX, atY, anchor, text) => shape("text", {x: atX, y: atY, "text-anchor": anchor}, String(text));
  const svg = shape("svg", {viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${yLabel} by ${xLabel}`},
    roundTicks(least - pad, most + pad).flatMap(tick => [
      shape("line", {x1: left, x2: right, y1: y(tick), y2: y(tick), stroke: "#e4e7ed"}),
      label(left - 6, y(tick) + 5, "end", tick)]),
    roundTicks(xLow, xHigh || 1).map(tick => label(x(tick), bottom + 18, x(tick) > right - 15 ? "end" : "middle", tick)),
    label((left + right) / 2, height - 6, "middle", xLabel),
    label(0, 14, "start", yLabel),
    mark && shape("line", {x1: x(mark.x), x2: x(mark.x), y1: top, y2: bottom, stroke: GREY, "stroke-dasharray": "2 4"}),
    mark && label(x(mark.x), top - 6, mark.x > 0.85 * xHigh ? "end" : mark.x < 0.4 * xHigh ? "start" : "middle", mark.label));
  // The first series is the one that matters, so it is drawn last and thickest.
  for (const one of [...series].reverse()) {
    svg.append(shape("polyline", {
      points: one.points.map(([atX, atY]) => `${x(atX)},${y(atY)}`).join(" "), fill: "none", stroke: one.colour,
      "stroke-width": one === series[0] ? 3 : 1.6, "stroke-dasharray": one.dashed ? "6 4" : "none"}));
    if (one.dots) svg.append(...one.points.map(([atX, atY]) => shape("circle", {cx: x(atX), cy: y(atY), r: 4, fill: one.colour})));
    for (const [atX, atY, text] of one.points.filter(point => point[2])) {
      const before = x(atX) > 0.7 * right;
      svg.append(label(x(atX) + (before ? -7 : 7), y(atY) - 5, before ? "end" : "start", text));
    }
  }
  const key = one => element("span", {}, element("i", {style: `background: ${one.colour}`}), one.name);
  return element("div", {}, svg, element("div", {class: "legend"}, series.filter(one => one.name).map(key)));
}

// `series` have `losses`, one for each equal band of positions up to `length`.
function positionChart(series, length, originalLength) {
  const points = losses => losses.map((loss, band) => [(band + 0.5) * length / losses.length, loss]);
  return lineChart(series.map(one => ({...one, points: points(one.losses)})), {
    xLabel: "position", yLabel: "text loss",
    mark: originalLength < length ? {x: originalLength, label: "original length"} : null});
}
