const GALLERY_PAGE_SIZE = 40;

const formatStatus = (defect) => (defect.review ? formatLabel(defect.review) : `Score ${defect.score.toFixed(2)}`);
const formatDuration = (defect) => (defect.start_s === null ? null : `${formatTime(defect.start_s)} to ${formatTime(defect.end_s)}`);

function showGallery(defects, labelColors, onRecordClick) {
  const createCard = (defect) => {
    const button = createElement(
      "button",
      { class: "card", type: "button" },
      createElement("img", { src: defect.photo, alt: "", loading: "lazy" }),
      createElement("span", {}, createDot(labelColors.get(defect.label)), formatLabel(defect.label)),
      createElement("small", {}, `${formatStatus(defect)} · ${formatSize(defect) ?? formatDuration(defect) ?? formatSource(defect).split("/").pop()}`),
    );
    button.onclick = () => onRecordClick(defect);
    return button;
  };
  const appendPage = () => {
    const cardCount = getElement("gallery").childElementCount;
    getElement("gallery").append(...defects.slice(cardCount, cardCount + GALLERY_PAGE_SIZE).map(createCard));
    getElement("more").hidden = cardCount + GALLERY_PAGE_SIZE >= defects.length;
  };
  getElement("gallery").replaceChildren();
  getElement("more").onclick = appendPage;
  appendPage();
}

function showDetail(defect, onLocate) {
  const dialog = getElement("detail"), isLocated = defect.lat !== null;
  const fields = {
    Id: defect.id,
    Score: defect.score.toFixed(2),
    Review: defect.review && formatLabel(defect.review),
    Size: formatSize(defect),
    "In view": formatDuration(defect),
    Position: isLocated ? `${defect.lat.toFixed(6)}, ${defect.lon.toFixed(6)} ± ${defect.position_error_m} m` : null,
    Road: defect.road_id === null ? null : `${defect.road_id} at ${Math.round(defect.chainage_m)} m, driven ${defect.direction}`,
    Sightings: defect.passes > 1 ? `${defect.sightings}, on ${defect.passes} passes` : `${defect.sightings}`,
    Source: formatSource(defect),
  };
  const definedFields = Object.entries(fields).filter(([, value]) => value !== null);
  getElement("detail-title").textContent = formatLabel(defect.label);
  dialog.querySelector("img").src = defect.photo;
  dialog
    .querySelector("dl")
    .replaceChildren(...definedFields.flatMap(([name, value]) => [createElement("dt", {}, name), createElement("dd", {}, value)]));
  getElement("locate").hidden = !isLocated;
  getElement("locate").onclick = () => {
    dialog.close();
    onLocate();
  };
  dialog.showModal();
}
