// The frame view and the close-up. A box is [x1, y1, x2, y2], and a size [width, height], in frame pixels.
const REVIEW_SUFFIXES = { accepted: " ✓", corrected: " ✓", added: " ✓", rejected: " ✕" };
const DRAG_THRESHOLD_PX = 5, MIN_BOX_SIZE_PX = 4;

const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

function showImage(frameSize, image) {
  getElement("frame").setAttribute("viewBox", `0 0 ${frameSize[0]} ${frameSize[1]}`);
  for (const imageElement of [getElement("frame-image"), getElement("close-up-image")]) {
    imageElement.setAttribute("width", frameSize[0]);
    imageElement.setAttribute("height", frameSize[1]);
    imageElement.setAttribute("preserveAspectRatio", "none");
    image ? imageElement.setAttribute("href", image.src) : imageElement.removeAttribute("href");
  }
}

// Each of `annotations` has `box`, `label`, `review` and `isSelected`. The close-up shows the selected one.
function drawBoxes(frameSize, annotations, labelColors) {
  const fontSize = 14 / getElement("frame").getScreenCTM().a;
  const createOutline = ({ box: [x1, y1, x2, y2], label, review, isSelected }) =>
    createElement("rect", {
      x: x1,
      y: y1,
      width: x2 - x1,
      height: y2 - y1,
      stroke: labelColors.get(label),
      class: `${review ?? "undecided"} ${isSelected ? "selected" : ""}`,
    });
  const createCaption = ({ box, label, review }) =>
    createElement(
      "text",
      {
        x: Math.min(box[0], frameSize[0] - 9 * fontSize),
        y: Math.max(box[1] - fontSize / 2, fontSize),
        fill: labelColors.get(label),
        "font-size": fontSize,
        class: review ?? "",
      },
      formatLabel(label.replace(/_crack$/, "")) + (REVIEW_SUFFIXES[review] ?? ""),
    );
  getElement("boxes").replaceChildren(...annotations.map(createOutline), ...annotations.map(createCaption));

  const selected = annotations.find((annotation) => annotation.isSelected);
  const [x1, y1, x2, y2] = selected?.box ?? [0, 0, ...frameSize], margin = selected ? frameSize[0] / 30 : 0;
  const viewBox = [x1 - margin, y1 - margin, x2 - x1 + 2 * margin, y2 - y1 + 2 * margin];
  getElement("close-up").setAttribute("viewBox", viewBox.join(" "));
  getElement("outline").replaceChildren(...(selected ? [createOutline({ ...selected, isSelected: false })] : []));
}

// `onClick` receives a point, and `onDrag` a box.
function addPointerListeners({ onClick, onDrag }) {
  const svg = getElement("frame");
  const toFramePoint = (event) => new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
  svg.onpointerdown = (downEvent) => {
    const start = toFramePoint(downEvent);
    let isDragging = false;
    svg.setPointerCapture(downEvent.pointerId);
    svg.onpointermove = (moveEvent) => {
      isDragging ||= Math.hypot(moveEvent.clientX - downEvent.clientX, moveEvent.clientY - downEvent.clientY) > DRAG_THRESHOLD_PX;
      const end = toFramePoint(moveEvent);
      if (isDragging) onDrag([Math.min(start.x, end.x), Math.min(start.y, end.y), Math.max(start.x, end.x), Math.max(start.y, end.y)]);
    };
    svg.onpointerup = svg.onpointercancel = () => {
      svg.onpointermove = svg.onpointerup = null;
      if (!isDragging) onClick(start);
    };
  };
}

// Return the box translated by [dx, dy], within the frame.
function moveBox([x1, y1, x2, y2], [dx, dy], [width, height]) {
  [dx, dy] = [clamp(dx, -x1, width - x2), clamp(dy, -y1, height - y2)];
  return [x1 + dx, y1 + dy, x2 + dx, y2 + dy];
}

// Return the box with its bottom right corner translated by [dx, dy], within the frame.
function resizeBox([x1, y1, x2, y2], [dx, dy], [width, height]) {
  return [x1, y1, clamp(x2 + dx, x1 + MIN_BOX_SIZE_PX, width), clamp(y2 + dy, y1 + MIN_BOX_SIZE_PX, height)];
}
