// What the pointer, fingers and keys do on the pictures.

const ZOOM_STEP = 1.5, WHEEL_PER_DOUBLING = 300, WHEEL_LINE = 30, WINDOW_DRAG = 200, CLICK_SLACK = 4, LONG_STEP = 10;
const ARROWS = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1]};
const SCROLL_PAUSE_MS = 200;
let scrolledAt = -Infinity;
const pressed = new Map(); // by pointer: its first and its latest event

function pointOf({target, clientX, clientY}) {
  const frame = target.getBoundingClientRect(), {left, top, scaleX, scaleY} = placed(frame.width, frame.height);
  return {x: (clientX - frame.left - left) / scaleX, y: (clientY - frame.top - top) / scaleY};
}

const apart = (one, other) => Math.hypot(one.clientX - other.clientX, one.clientY - other.clientY);

function pointAt(event) {
  const point = pointOf(event);
  state.pointer = isInside(point) ? snapped(point) : null;
}

function drag(event, {first, latest}) {
  const [other] = [...pressed].filter(([id]) => id !== event.pointerId).map(([, touch]) => touch.latest);
  if (other) {
    zoomBy(apart(event, other) / Math.max(apart(latest, other), 1), pointOf(other));
  } else if (state.tool === "window" || event.buttons & 2) {
    const level = state.level + state.width * (event.clientY - latest.clientY) / WINDOW_DRAG;
    setWindow(level, state.width * 2 ** ((event.clientX - latest.clientX) / WINDOW_DRAG));
  } else if (state.tool === "profile") {
    if (apart(event, first) < CLICK_SLACK) return;
    Object.assign(state, {line: [snapped(pointOf(first)), snapped(pointOf(event))], lineOpen: false});
    showProfile();
  } else {
    const from = pointOf(latest), to = pointOf(event);
    panTo({x: state.centre.x + from.x - to.x, y: state.centre.y + from.y - to.y});
  }
}

function onPointerDown(event) {
  event.target.setPointerCapture(event.pointerId);
  pressed.set(event.pointerId, {first: event, latest: event});
  pointAt(event);
  redraw();
}

function onPointerMove(event) {
  const touch = pressed.get(event.pointerId);
  if (touch) {
    drag(event, touch);
    touch.latest = event;
  }
  pointAt(event);
  redraw();
}

function onPointerUp(event) {
  const touch = pressed.get(event.pointerId);
  if (touch && state.pointer && apart(event, touch.first) < CLICK_SLACK) state.mark = voxelAt(state.pointer);
  pressed.delete(event.pointerId);
}

function onPointerLeave(event) {
  if (event.pointerType === "touch") return; // a finger has to lift before the value can be read
  state.pointer = null;
  redraw();
}

function onPageWheel({defaultPrevented, timeStamp}) {
  if (!defaultPrevented) scrolledAt = timeStamp;
}

function onWheel(event) {
  // The page scrolls when there is nothing to zoom out of, or when a scroll only carries the pictures past the pointer.
  const scrolls = (state.zoom === 1 && event.deltaY >= 0) || event.timeStamp - scrolledAt < SCROLL_PAUSE_MS;
  if (scrolls && !event.ctrlKey) return;
  event.preventDefault();
  zoomBy(2 ** (-event.deltaY * (event.deltaMode ? WHEEL_LINE : 1) / WHEEL_PER_DOUBLING), pointOf(event));
  pointAt(event);
  redraw();
}

function movePointer([right, down], steps) {
  const {x, y} = state.pointer ?? state.centre;
  state.pointer = snapped({x: x + right * steps, y: y + down * steps});
  state.mark = voxelAt(state.pointer);
  panTo(state.pointer);
  if (state.lineOpen) {
    state.line[1] = state.pointer;
    showProfile();
  }
}

function startOrEndLine() {
  state.pointer ??= snapped(state.centre);
  state.lineOpen = !state.lineOpen;
  if (state.lineOpen) state.line = [state.pointer, state.pointer];
  setTool("profile");
}

function onKey(event) {
  if (event.target !== event.currentTarget || event.ctrlKey || event.metaKey || event.altKey) return;
  const zoom = factor => () => zoomBy(factor, state.pointer ?? state.centre);
  const action = ARROWS[event.key] ? () => movePointer(ARROWS[event.key], event.shiftKey ? LONG_STEP : 1) : {
    PageUp: () => stepPicture(-1),
    PageDown: () => stepPicture(1),
    "+": zoom(ZOOM_STEP),
    "=": zoom(ZOOM_STEP),
    "-": zoom(1 / ZOOM_STEP),
    0: fit,
    Enter: startOrEndLine,
    Escape: () => setTool("pan"),
  }[event.key];
  if (!action) return;
  event.preventDefault();
  action();
  redraw();
}

function listenTo(canvas) {
  Object.assign(canvas, {
    onpointerdown: onPointerDown,
    onpointermove: onPointerMove,
    onpointerup: onPointerUp,
    onpointercancel: event => pressed.delete(event.pointerId),
    onpointerleave: onPointerLeave,
    oncontextmenu: event => event.preventDefault(),
  });
  canvas.addEventListener("wheel", onWheel, {passive: false});
}
