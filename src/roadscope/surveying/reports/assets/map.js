const MAX_FULL_SIZE_MARKERS = 400, HIT_RADIUS_PX = 9;

// Draws all markers on one canvas, because a Leaflet layer per defect is too slow for many thousands.
const DefectLayer = L.Layer.extend({
  initialize(labelColors, shape = "circle") {
    this.shape = shape;
    this.labelColors = labelColors;
    this.defects = [];
    this.markers = [];
  },

  onAdd(map) {
    this.canvas = L.DomUtil.create("canvas", "leaflet-zoom-hide", map.getPane("markerPane"));
    this.canvas.style.pointerEvents = "none";
    map.on("moveend resize", this.drawMarkers, this);
  },

  setDefects(defects) {
    this.defects = defects.filter((defect) => defect.lat !== null);
    this.drawMarkers();
  },

  drawMarkers() {
    const map = this._map, size = map.getSize(), pixelRatio = window.devicePixelRatio;
    Object.assign(this.canvas, { width: size.x * pixelRatio, height: size.y * pixelRatio });
    Object.assign(this.canvas.style, { width: `${size.x}px`, height: `${size.y}px` });
    L.DomUtil.setPosition(this.canvas, map.containerPointToLayerPoint([0, 0]));
    const context = this.canvas.getContext("2d"), bounds = map.getBounds();
    context.scale(pixelRatio, pixelRatio);
    const visibleDefects = this.defects.filter((defect) => bounds.contains([defect.lat, defect.lon]));
    // Dense markers are smaller, and limited to one per 8-pixel cell, so that the segment colors stay visible.
    const isDense = visibleDefects.length > MAX_FULL_SIZE_MARKERS, radius = isDense ? 1.2 : Math.min(6, Math.max(2.5, map.getZoom() - 13));
    this.markers = visibleDefects.map((defect) => [map.latLngToContainerPoint([defect.lat, defect.lon]), defect]);
    const occupiedCells = new Set();
    for (const [point, defect] of this.markers) {
      const cell = (point.x >> 3) * 1e4 + (point.y >> 3);
      if (isDense && occupiedCells.has(cell)) continue;
      occupiedCells.add(cell);
      context.beginPath();
      if (this.shape === "square") context.rect(point.x - radius, point.y - radius, 2 * radius, 2 * radius);
      else context.arc(point.x, point.y, radius, 0, 2 * Math.PI);
      context.fillStyle = this.labelColors.get(defect.label);
      context.fill();
      if (!isDense) context.stroke();
    }
  },

  findNearestDefect(point) {
    let nearest = null, distance = HIT_RADIUS_PX;
    for (const [markerPoint, defect] of this.markers) {
      if (markerPoint.distanceTo(point) < distance) [nearest, distance] = [defect, markerPoint.distanceTo(point)];
    }
    return nearest;
  },
});

// Returns the map's operations, or null if the survey has no position. `keyboard` enables Leaflet's key bindings.
function createMap(data, segments, defects, labelColors, { onRecordClick, onSegmentClick, keyboard = true }) {
  const points = defects.filter((defect) => defect.lat !== null).map((d) => [d.lat, d.lon]);
  const extent = [...points, ...data.trackLines.flat()];
  if (!extent.length) return null;
  getElement("map-section").hidden = false;
  const map = L.map("map", { preferCanvas: true, maxZoom: 22, zoomSnap: 0.25, scrollWheelZoom: !keyboard, keyboard });
  map.attributionControl.setPrefix("Leaflet");
  map.fitBounds(extent, { padding: [30, 30], maxZoom: 19 });
  map.once("focus", () => map.scrollWheelZoom.enable());
  L.control.scale({ imperial: false }).addTo(map);

  const defectLayer = new DefectLayer(labelColors), assetLayer = new DefectLayer(labelColors, "square");
  const findRecordAt = (point) => defectLayer.findNearestDefect(point) ?? assetLayer.findNearestDefect(point);
  const segmentLinesById = new Map();
  segments.forEach((segment, index) => {
    const style = { color: data.conditions[segment.condition], weight: 12, lineCap: "butt" };
    const line = L.polyline(data.segmentLines[index], style)
      .bindTooltip(() => createElement("span", {}, formatSegmentSummary(segment)), { sticky: true })
      .on("click", (event) => findRecordAt(event.containerPoint) || onSegmentClick(segment))
      .addTo(map);
    segmentLinesById.set(segment.id, [segment, line]);
  });
  L.polyline(data.trackLines, { color: "#1c2430", weight: 1, opacity: 0.5, interactive: false }).addTo(map);
  assetLayer.addTo(map);
  defectLayer.addTo(map);
  map.on("click", (event) => {
    const defect = findRecordAt(event.containerPoint);
    if (defect) onRecordClick(defect);
  });

  const baseLayer = L.tileLayer("https://tile.openstreetmap.org/{z}/{x}/{y}.png", {
    maxNativeZoom: 19,
    maxZoom: 22,
    attribution: "© OpenStreetMap contributors",
  });
  getElement("base-map").checked = false;
  getElement("base-map").onchange = (event) => (event.target.checked ? baseLayer.addTo(map) : baseLayer.remove());

  let hasInitialZoom = false;
  const highlight = L.circleMarker([0, 0], { radius: 13, color: "#1c2430", fill: false, interactive: false });
  return {
    showDefects: (visibleDefects) => defectLayer.setDefects(visibleDefects),
    showAssets: (assets) => assetLayer.setDefects(assets),
    updateSegment(updatedSegment) {
      const [segment, line] = segmentLinesById.get(updatedSegment.id);
      line.setStyle({ color: data.conditions[Object.assign(segment, updatedSegment).condition] });
    },
    highlightRecord(defect) {
      if (!defect || defect.lat === null) return highlight.remove();
      map.setView([defect.lat, defect.lon], hasInitialZoom ? map.getZoom() : 18, { animate: false });
      highlight.setLatLng([defect.lat, defect.lon]).addTo(map);
      hasInitialZoom = true;
    },
    zoomToBounds(latLons) {
      map.fitBounds(latLons, { padding: [40, 40], maxZoom: 21, animate: false });
      getElement("map").scrollIntoView({ block: "center" });
    },
  };
}
