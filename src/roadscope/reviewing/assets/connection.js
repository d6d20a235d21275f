const MAX_CACHED_IMAGES = 16;
// Promises by frame index. The insertion order of `imageCache` is least recently used first.
const imageCache = new Map(), frameInfoCache = new Map();
let lastPost = Promise.resolve(), pendingPostCount = 0;

// GET `path`, or POST `body` to it as JSON. Throws the server's error message on failure.
async function sendRequest(path, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => {
    throw new Error("The review has been closed. Start it again, and reload this page.");
  });
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

const fetchJson = async (path, body) => (await sendRequest(path, body)).json();

function updateSaveStatus(pendingCountDelta) {
  pendingPostCount += pendingCountDelta;
  getElement("saved").textContent = pendingPostCount ? "Saving…" : "Saved";
}

// POST requests are sent sequentially, so that an undo reverts the decision that preceded it.
function enqueuePost(path, body) {
  updateSaveStatus(1);
  const result = lastPost.then(() => fetchJson(path, body));
  lastPost = result.then(
    () => updateSaveStatus(-1),
    () => {
      updateSaveStatus(-1);
      getElement("saved").textContent = "Not saved";
    },
  );
  return result;
}
window.addEventListener("beforeunload", (event) => pendingPostCount && event.preventDefault());

function loadFrameInfo(frameIndex) {
  if (!frameInfoCache.has(frameIndex)) frameInfoCache.set(frameIndex, fetchJson(`/frames/${frameIndex}`));
  frameInfoCache.get(frameIndex).catch(() => frameInfoCache.delete(frameIndex));
  return frameInfoCache.get(frameIndex);
}

async function fetchFrameImage(frameIndex) {
  const response = await sendRequest(`/frames/${frameIndex}.jpg`), image = new Image();
  image.src = URL.createObjectURL(await response.blob());
  await image.decode();
  return image;
}

function loadFrameImage(frameIndex) {
  const imagePromise = imageCache.get(frameIndex) ?? fetchFrameImage(frameIndex);
  imageCache.delete(frameIndex);
  imageCache.set(frameIndex, imagePromise);
  imagePromise.catch(() => imageCache.delete(frameIndex));
  if (imageCache.size > MAX_CACHED_IMAGES) {
    const [evictedIndex, evictedPromise] = imageCache.entries().next().value;
    imageCache.delete(evictedIndex);
    evictedPromise.then((image) => URL.revokeObjectURL(image.src), () => {});
  }
  return imagePromise;
}

// Frames are fetched one at a time, so that a request for the displayed frame waits for at most one.
async function prefetchFrames(frameIndices, isCanceled) {
  for (const frameIndex of frameIndices) {
    if (isCanceled()) return;
    await Promise.allSettled([loadFrameInfo(frameIndex), loadFrameImage(frameIndex)]);
  }
}
