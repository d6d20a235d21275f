const PREFETCH_RECORD_COUNT = 5;
const ARROW_DIRECTIONS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };
const NEW_BOX_FRACTIONS = [0.44, 0.7, 0.56, 0.8]; // x1, y1, x2, y2 relative to the frame size
const data = JSON.parse(getElement("data").textContent), labelColors = new Map(data.labels);
const segments = parseTable(data.segments);
const sortedRecords = parseTable(data.defects).sort((a, b) => a.score - b.score);
const recordsById = new Map(sortedRecords.map((record) => [record.id, record]));
// Assets have a separate queue, so that they do not count in the progress through the defects.
const defectQueue = sortedRecords.filter((record) => !record.in_asset_queue);
const assetQueue = sortedRecords.filter((record) => record.in_asset_queue);

let queue = defectQueue, queueIndex = 0;
let frame = null, selectedRecord = null; // the displayed frame, and the record that a decision applies to
let draft = null; // the box being edited, as { defect, label, box }
let prefetchGeneration = 0, lastAction = Promise.resolve();

const map = createMap(data, segments, sortedRecords, labelColors, {
  onRecordClick: (record) => enqueueAction(() => showRecord(record)),
  onSegmentClick() {},
  keyboard: false,
});

// An empty `message` hides the banner.
function showError(message) {
  getElement("error").hidden = !message;
  getElement("error").textContent = message ?? "";
}

// Actions run sequentially, so that each applies to the frame that the previous one displayed.
function enqueueAction(action) {
  lastAction = lastAction.then(action).catch((error) => showError(error.message));
}

const getQueue = (record) => (assetQueue.includes(record) ? assetQueue : defectQueue);
const showQueueOnMap = () => map?.showDefects(queue.filter((record) => record.review !== "rejected"));

// Activate `newQueue`, and show its first undecided record.
function openQueue(newQueue) {
  [queue, queueIndex] = [newQueue, 0];
  showQueueOnMap();
  if (queue.length) return showRecord(queue.find((record) => !record.review) ?? queue[0]);
  return data.frameCount ? showFrame(frame?.index ?? 0, null) : renderPage();
}

// Yield the undecided records after `queueIndex`, wrapping around at the end of the queue.
function* iterateUndecidedRecords() {
  for (let offset = 1; offset <= queue.length; offset++) {
    const record = queue[(queueIndex + offset) % queue.length];
    if (!record.review) yield record;
  }
}

// Select `preferredRecord` if the frame has it, and otherwise the frame's first undecided record.
async function showFrame(frameIndex, preferredRecord) {
  const [frameInfo, image] = await Promise.all([
    loadFrameInfo(frameIndex),
    loadFrameImage(frameIndex).catch((error) => showError(error.message)),
  ]);
  const hasPreferred = preferredRecord && frameInfo.boxes.some(({ id }) => id === preferredRecord.id);
  const frameRecords = frameInfo.boxes.map(({ id }) => recordsById.get(id));
  const firstUndecided = frameRecords.find((record) => record && !record.review && getQueue(record) === queue);
  [frame, selectedRecord, draft] = [frameInfo, hasPreferred ? preferredRecord : (firstUndecided ?? null), null];
  showImage(frame.size, image);
  getElement("crop").hidden = Boolean(image) || !selectedRecord;
  if (!image && selectedRecord) getElement("crop").src = `/crops/${encodeURIComponent(selectedRecord.id)}`;
  renderPage();
  map?.highlightRecord(selectedRecord);
  startPrefetch(frameIndex);
}

// Prefetch the frames of the next undecided records and those adjacent to `frameIndex`, until the next call.
function startPrefetch(frameIndex) {
  const generation = ++prefetchGeneration, upcoming = [];
  for (const record of iterateUndecidedRecords()) if (upcoming.push(record.frame) === PREFETCH_RECORD_COUNT) break;
  const adjacent = [frameIndex + 1, frameIndex - 1].filter((index) => index >= 0 && index < data.frameCount);
  prefetchFrames([...upcoming.slice(0, 2), ...adjacent, ...upcoming.slice(2)], () => generation !== prefetchGeneration);
}

function showRecord(record) {
  if (!record) return renderPage();
  queueIndex = queue.indexOf(record);
  return showFrame(record.frame, record);
}

function renderPage() {
  renderControls();
  if (frame) renderFrame();
}

function renderControls() {
  const decidedCount = queue.filter((record) => record.review).length;
  Object.assign(getElement("progress"), { max: queue.length || 1, value: decidedCount });
  const isAssetQueue = queue === assetQueue;
  const total = `${formatCount(queue.length)}${isAssetQueue ? " assets" : ""}`;
  getElement("count").textContent =
    decidedCount === queue.length ? `All ${total} decided` : `${formatCount(decidedCount)} of ${total} decided`;
  getElement("queue-name").textContent = isAssetQueue ? "Assets" : "Defects";
  getElement("other-queue").textContent = isAssetQueue ? "To defects" : "To assets";
  getElement("switch-queue").hidden = !isAssetQueue && !assetQueue.length;
  getElement("deciding").hidden = Boolean(draft);
  getElement("editing").hidden = !draft;
}

function renderFrame() {
  const annotations = frame.boxes
    .filter(({ id }) => recordsById.has(id) && id !== draft?.defect)
    .map(({ id, box }) => ({ ...recordsById.get(id), box, isSelected: !draft && id === selectedRecord?.id }));
  drawBoxes(frame.size, draft ? [...annotations, { ...draft, isSelected: true }] : annotations, labelColors);
  const subject = draft ?? selectedRecord, status = draft ? "editing" : (selectedRecord?.review ?? "undecided");
  getElement("title").replaceChildren(
    ...(subject
      ? [createDot(labelColors.get(subject.label)), formatLabel(subject.label), createElement("span", { class: "verdict" }, status)]
      : [annotations.length ? `No undecided ${queue === assetQueue ? "asset" : "defect"} here` : "No box in this frame"]),
  );
  const position = `frame ${formatCount(frame.index + 1)} of ${formatCount(data.frameCount)}`;
  getElement("where").textContent = `${frame.checked ? "Checked · " : ""}${position} · ${formatSource(frame)}`;
  getElement("facts").textContent = selectedRecord ? formatRecordDetails(selectedRecord) : "";
}

function formatRecordDetails(record) {
  const road = record.road_id && `${record.road_id} at ${Math.round(record.chainage_m)} m`;
  return [record.id, `score ${record.score.toFixed(2)}`, formatSize(record), road].filter(Boolean).join(" · ");
}

// Apply the server's response to a decision or an undo. Returns the changed records that still exist.
function applyChange(change) {
  const changedRecords = [];
  for (const [id, row] of change.defects) {
    const existing = recordsById.get(id), [updated] = row ? parseTable({ ...data.defects, rows: [row] }) : [];
    if (updated && !existing) {
      recordsById.set(id, updated);
      (updated.in_asset_queue ? assetQueue : defectQueue).push(updated);
    } else if (existing && !updated) {
      recordsById.delete(id);
      getQueue(existing).splice(getQueue(existing).indexOf(existing), 1);
    }
    if (updated) changedRecords.push(Object.assign(recordsById.get(id), updated));
  }
  queueIndex = Math.min(queueIndex, Math.max(queue.length - 1, 0));
  change.segments.forEach((segment) => map?.updateSegment(segment));
  showQueueOnMap();
  showError(change.error_message);
  return changedRecords;
}

// An optimistic update: show the next record immediately, and roll back if the request fails.
function submitVerdict(verdict, label) {
  if (!selectedRecord) return;
  const record = selectedRecord, previousValues = { ...record };
  Object.assign(record, { review: verdict, label: label ?? record.label });
  enqueuePost("/decide", { frame: frame.index, verdict, defect: record.id, label })
    .then(applyChange, (error) => {
      Object.assign(record, previousValues);
      showError(error.message);
    })
    .then(renderPage);
  if (record === queue[queueIndex]) return showRecord(iterateUndecidedRecords().next().value);
  return showFrame(frame.index, null);
}

// Wait for the response to a request that changes the boxes of frames, which only the server can compute.
async function submitAndReloadFrame(path, body) {
  const change = await enqueuePost(path, body), [record] = applyChange(change);
  frameInfoCache.clear();
  if (path === "/undo" && queue.includes(record)) queueIndex = queue.indexOf(record);
  return showFrame(change.frame, record);
}

// Without `record`, the draft is a new defect.
function setDraft(record, box) {
  draft = { defect: record?.id, label: draft?.label ?? record?.label ?? selectedRecord?.label ?? data.labels[0][0], box };
  renderPage();
}

const showAdjacentFrame = (offset) => showFrame(clamp(frame.index + offset, 0, data.frameCount - 1), selectedRecord);
const showAdjacentRecord = (offset) => showRecord(queue[(queueIndex + offset + queue.length) % queue.length]);
const DECISION_KEY_BINDINGS = {
  a: () => submitVerdict("accepted"),
  r: () => submitVerdict("rejected"),
  e: () => selectedRecord && setDraft(selectedRecord, frame.boxes.find(({ id }) => id === selectedRecord.id).box),
  n: () => setDraft(null, NEW_BOX_FRACTIONS.map((fraction, index) => fraction * frame.size[index % 2])),
  c: () => submitAndReloadFrame("/decide", { frame: frame.index, verdict: "checked" }),
  u: () => submitAndReloadFrame("/undo", {}),
  s: () => (queue === assetQueue ? openQueue(defectQueue) : assetQueue.length && openQueue(assetQueue)),
  h: () => document.body.classList.toggle("boxes-hidden"),
  b() {
    const ids = [...new Set(frame.boxes.map(({ id }) => id))];
    return showFrame(frame.index, recordsById.get(ids[(ids.indexOf(selectedRecord?.id) + 1) % ids.length]));
  },
  arrowleft: () => showAdjacentFrame(-1),
  arrowright: () => showAdjacentFrame(1),
  arrowup: () => showAdjacentRecord(-1),
  arrowdown: () => showAdjacentRecord(1),
};
const EDIT_KEY_BINDINGS = {
  enter: () => submitAndReloadFrame("/decide", { frame: frame.index, verdict: "accepted", ...draft }),
  escape: () => showFrame(frame.index, selectedRecord),
};
const isLabelKey = (key) => /^[1-9]$/.test(key);

function selectLabel(label) {
  if (!draft) return submitVerdict("accepted", label);
  draft.label = label;
  renderPage();
}

function handleKey(key, { shiftKey, isFineStep } = {}) {
  if (!frame) return;
  if (isLabelKey(key)) return data.labels[key - 1] && selectLabel(data.labels[key - 1][0]);
  if (!draft || !ARROW_DIRECTIONS[key]) return (draft ? EDIT_KEY_BINDINGS : DECISION_KEY_BINDINGS)[key]?.();
  const stepPx = isFineStep ? 1 : frame.size[0] / 100;
  const offsetPx = ARROW_DIRECTIONS[key].map((component) => component * stepPx);
  draft.box = (shiftKey ? resizeBox : moveBox)(draft.box, offsetPx, frame.size);
  renderPage();
}

document.addEventListener("keydown", (event) => {
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  const keyName = event.code.match(/^(?:Digit|Numpad)(\d)$/)?.[1] ?? event.key.toLowerCase();
  const key = hasModifier && keyName === "z" ? "u" : keyName, isArrow = key in ARROW_DIRECTIONS;
  const isBrowserShortcut = (hasModifier && keyName !== "z" && !isArrow) || (key === "enter" && event.target.closest("button"));
  if (isBrowserShortcut || !(key in DECISION_KEY_BINDINGS || key in EDIT_KEY_BINDINGS || isLabelKey(key))) return;
  event.preventDefault();
  // Only arrows auto-repeat: a repeated verdict would apply to records that the reviewer has not seen.
  if (!event.repeat || isArrow) enqueueAction(() => handleKey(key, { shiftKey: event.shiftKey, isFineStep: hasModifier }));
});

data.labels.forEach(([label, color], index) => {
  const keyHint = index < 9 ? [createElement("kbd", {}, index + 1), " "] : [];
  const button = createElement("button", {}, ...keyHint, createDot(color), formatLabel(label));
  button.onclick = () => enqueueAction(() => selectLabel(label));
  getElement("classes").append(button);
});
for (const button of document.querySelectorAll("footer button")) {
  button.onmousedown = (event) => event.preventDefault(); // Enter would activate a focused button again
  if (button.dataset.key) button.onclick = () => enqueueAction(() => handleKey(button.dataset.key));
}
addPointerListeners({
  onDrag: (box) => frame && setDraft(draft && recordsById.get(draft.defect), box),
  onClick({ x, y }) {
    const computeArea = ({ box }) => (box[2] - box[0]) * (box[3] - box[1]);
    const hits = frame.boxes.filter(({ box }) => x >= box[0] && x <= box[2] && y >= box[1] && y <= box[3]);
    const [smallest] = hits.sort((a, b) => computeArea(a) - computeArea(b));
    if (smallest && !draft) enqueueAction(() => showFrame(frame.index, recordsById.get(smallest.id)));
  },
});
window.addEventListener("resize", renderPage);
enqueueAction(() => openQueue(defectQueue));
