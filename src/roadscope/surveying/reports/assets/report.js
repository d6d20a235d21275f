const data = JSON.parse(getElement("data").textContent);
const defects = parseTable(data.defects), assets = parseTable(data.assets), segments = parseTable(data.segments);
const labelColors = new Map(data.labels), hiddenLabels = new Set();
const SORT_COMPARATORS = {
  score: (a, b) => b.score - a.score,
  size: (a, b) => (b.length_m ?? 0) - (a.length_m ?? 0),
  route: () => 0,
};
let selectedSegment = null;

const map = createMap(data, segments, [...defects, ...assets], new Map([...labelColors, ...data.assetLabels]), {
  onRecordClick: openDefect,
  onSegmentClick: selectSegment,
});

function openDefect(defect) {
  showDetail(defect, () => map.zoomToBounds([[defect.lat, defect.lon]]));
}

function selectSegment(segment) {
  selectedSegment = segment;
  getElement("segment-filter").hidden = !segment;
  if (segment) {
    getElement("segment-filter").textContent = `${formatSegmentName(segment)} ✕`;
    map.zoomToBounds(data.segmentLines[segments.indexOf(segment)]);
  }
  applyFilters();
}

function applyFilters() {
  const minScore = Number(getElement("score").value);
  const visibleDefects = defects.filter(
    (defect) =>
      !hiddenLabels.has(defect.label) &&
      defect.score >= minScore &&
      (!selectedSegment || defect.segment_id === selectedSegment.id),
  );
  getElement("score-value").value = minScore.toFixed(2);
  getElement("shown").textContent = `${formatCount(visibleDefects.length)} of ${formatCount(defects.length)}`;
  map?.showDefects(visibleDefects);
  showGallery(visibleDefects.sort(SORT_COMPARATORS[getElement("order").value]), labelColors, openDefect);
}

for (const [label, color] of labelColors) {
  const checkbox = createElement("input", { type: "checkbox", checked: "" });
  const count = formatCount(defects.filter((defect) => defect.label === label).length);
  checkbox.onchange = () => {
    checkbox.checked ? hiddenLabels.delete(label) : hiddenLabels.add(label);
    applyFilters();
  };
  getElement("labels").append(createElement("label", {}, checkbox, " ", createDot(color), `${formatLabel(label)} `, createElement("b", {}, count)));
}
for (const [label, color] of data.assetLabels) {
  const count = formatCount(assets.filter((asset) => asset.label === label).length);
  const swatch = createElement("i", { class: "swatch", style: `background: ${color}` });
  getElement("asset-counts").append(createElement("li", {}, swatch, `${formatLabel(label)} `, createElement("b", {}, count)));
}
getElement("asset-toggle").hidden = !assets.some((asset) => asset.lat !== null);
getElement("asset-layer").checked = false;
getElement("asset-layer").onchange = (event) => map.showAssets(event.target.checked ? assets : []);
for (const button of document.querySelectorAll("[data-segment]")) {
  button.onclick = () => selectSegment(segments[button.dataset.segment]);
}
getElement("score").oninput = getElement("order").onchange = applyFilters;
getElement("segment-filter").onclick = () => selectSegment(null);
getElement("detail").onclick = (event) => event.target === getElement("detail") && getElement("detail").close();
if (segments.length) {
  const redrawStrip = () => drawStrip(getElement("strip"), segments, data.rating, selectSegment);
  window.addEventListener("resize", redrawStrip);
  redrawStrip();
}
applyFilters();
