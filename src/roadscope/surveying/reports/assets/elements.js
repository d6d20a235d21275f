// String children become text nodes and are never parsed as HTML, because names come from users' files.
function createElement(tag, attributes = {}, ...children) {
  const isSvg = ["svg", "g", "rect", "line", "text", "title"].includes(tag);
  const node = isSvg
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const getElement = (id) => document.getElementById(id);
const formatLabel = (label) => label.charAt(0).toUpperCase() + label.slice(1).replaceAll("_", " ");
const formatCount = (count) => count.toLocaleString("en");
const createDot = (color) => createElement("i", { class: "swatch dot", style: `background: ${color}` });

function formatSegmentName(segment) {
  const chainage = `${Math.round(segment.from_m)}–${Math.round(segment.to_m)} m`;
  return `${segment.road_name ?? segment.road_id}, ${chainage}`;
}

function formatSegmentSummary(segment) {
  const coverage = `${Math.round(100 * segment.coverage)}% seen`;
  const metrics =
    segment.cracked_pct === null ? "" : `${segment.cracked_pct}% cracked, potholes: ${segment.potholes}, `;
  return `${formatSegmentName(segment)}: ${segment.condition} (${metrics}${coverage})`;
}

function formatSize(defect) {
  if (defect.length_m === null) return null;
  const length = defect.length_m.toFixed(1);
  return defect.width_m === null ? `${length} m long` : `${length} × ${defect.width_m.toFixed(1)} m`;
}

// Format `timeS` as minutes and seconds, as in 1:01.5.
function formatTime(timeS) {
  const tenths = Math.round(10 * Math.abs(timeS));
  const seconds = ((tenths % 600) / 10).toFixed(1).padStart(4, "0");
  return `${timeS < 0 ? "−" : ""}${Math.floor(tenths / 600)}:${seconds}`;
}

const formatSource = ({ source, time_s }) => (time_s === null ? source : `${source} at ${formatTime(time_s)}`);
// Convert a table of `columns` and `rows` into one object per row.
const parseTable = ({ columns, rows }) =>
  rows.map((row) => Object.fromEntries(columns.map((name, index) => [name, row[index]])));
