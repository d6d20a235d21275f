// Draw a bar chart in `container`. A bar's width is the segment's length, and its height is `cracked_pct`.
function drawStrip(container, segments, rating, onSegmentClick) {
  const left = 38, top = 24, height = 110, baselineY = top + height;
  const totalLengthM = segments.reduce((sum, segment) => sum + segment.to_m - segment.from_m, 0);
  const width = Math.max(container.clientWidth - left - 2, 5 * segments.length);
  const maxPercent = segments.reduce((max, segment) => Math.max(max, segment.cracked_pct ?? 0), 1.2 * rating.poor_above_pct);
  const toY = (percent) => baselineY - (percent / maxPercent) * height;
  const svg = createElement("svg", { width: left + width, height: baselineY + 40 });

  for (const percent of [0, rating.good_below_pct, rating.poor_above_pct]) {
    svg.append(createElement("line", { x1: left, x2: left + width, y1: toY(percent), y2: toY(percent) }));
    if (percent) {
      svg.append(createElement("text", { x: left - 6, y: toY(percent) + 4, "text-anchor": "end" }, `${percent}%`));
    }
  }
  let x = left, nextLabelX = 0, lastLabeledRoadId = null;
  for (const segment of segments) {
    const barWidth = ((segment.to_m - segment.from_m) / totalLengthM) * width;
    const isRated = segment.condition !== "unsurveyed", barTop = toY(isRated ? segment.cracked_pct : 0);
    const bar = createElement(
      "g",
      { class: segment.condition, tabindex: 0, role: "button" },
      createElement("title", {}, formatSegmentSummary(segment)),
      createElement("rect", { class: "hit", x, y: 0, width: barWidth, height: baselineY + 6 }),
      createElement("rect", { class: "bar", x, y: barTop, width: Math.max(barWidth - 1, 0.5), height: baselineY + 6 - barTop }),
    );
    if (segment.potholes) {
      const potholeMarker = barWidth > 30 ? `● ${segment.potholes}` : "•";
      bar.append(createElement("text", { x: x + barWidth / 2, y: barTop - 5, "text-anchor": "middle" }, potholeMarker));
    }
    bar.onclick = () => onSegmentClick(segment);
    bar.onkeydown = (event) => event.key === "Enter" && onSegmentClick(segment);
    svg.append(bar);
    if (x >= nextLabelX && x < left + width - 40) {
      const road = segment.road_id === lastLabeledRoadId ? "" : (segment.road_name ?? segment.road_id);
      svg.append(
        createElement("text", { x, y: baselineY + 21 }, `${Math.round(segment.from_m)} m`),
        createElement("text", { x, y: baselineY + 36 }, road),
      );
      [nextLabelX, lastLabeledRoadId] = [x + Math.max(64, 7.5 * road.length), segment.road_id];
    }
    x += barWidth;
  }
  container.replaceChildren(svg);
}
