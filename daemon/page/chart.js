// Draws a line over steps, as SVG.

const WIDTH = 560;
const HEIGHT = 200;
const MARGIN = { left: 52, right: 20, top: 10, bottom: 34 };
const TICKS = 5;

const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });

function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) {
    made.setAttribute(name, value);
  }
  made.textContent = text;
  return made;
}

// About TICKS round values, which together cover the range.
function roundTicks(low, high, smallestGap) {
  const rough = Math.max((high - low) / TICKS, Math.abs(high) / 1000, smallestGap);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = [1, 2, 5, 10].map((factor) => factor * power).find((size) => size >= rough);
  const first = Math.floor(low / gap);
  const count = Math.max(Math.ceil(high / gap) - first, 1) + 1;
  return Array.from({ length: count }, (_, index) => (first + index) * gap);
}

function scale(low, high, from, to) {
  return (value) => from + ((value - low) / (high - low || 1)) * (to - from);
}

// `points` are [step, value], and there is at least one.
export function drawChart(title, points, { startsAtZero }) {
  const values = points.map(([, value]) => value);
  const [lastStep, lastValue] = points.at(-1);
  const levels = roundTicks(startsAtZero ? 0 : Math.min(...values), Math.max(...values), 1e-9);
  const floor = HEIGHT - MARGIN.bottom;
  const x = scale(points[0][0], lastStep, MARGIN.left, WIDTH - MARGIN.right);
  const y = scale(levels[0], levels.at(-1), floor, MARGIN.top);
  const label = (left, top, anchor, text) => shape("text", { x: left, y: top, "text-anchor": anchor }, text);

  const chart = shape("svg", {
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
    role: "img",
    "aria-label": `${title}: ${SHORT.format(lastValue)} at step ${lastStep}`,
  });
  for (const level of levels) {
    chart.append(
      shape("line", { x1: MARGIN.left, x2: WIDTH - MARGIN.right, y1: y(level), y2: y(level) }),
      label(MARGIN.left - 6, y(level) + 4, "end", SHORT.format(level)),
    );
  }
  for (const step of roundTicks(points[0][0], lastStep, 1)) {
    if (step >= points[0][0] && step <= lastStep) {
      chart.append(label(x(step), floor + 16, "middle", step.toLocaleString("en")));
    }
  }
  chart.append(
    label((MARGIN.left + WIDTH - MARGIN.right) / 2, HEIGHT - 3, "middle", "step"),
    shape("polyline", { points: points.map(([step, value]) => `${x(step)},${y(value)}`).join(" ") }),
    shape("circle", { cx: x(lastStep), cy: y(lastValue), r: 3 }),
  );
  return chart;
}
