// Ties the controls, the state and the pictures together.

const NARROWEST_PANEL = 170, WIDEST_PANEL = 500, MOST_COLUMNS = 5;
const ASPECTS = [0.7, 2.5]; // of a panel, so that a thin slab still has room to zoom into
const HU_ERROR_RANGE = 100, ERROR_SHARE = 0.2; // without HU, of the window's width
const LISTED_ONE_BY_ONE = 40;
let latestLoad = 0;

const panelGroups = () => [true, false].map(images => state.panels.filter(panel => (panel.kind === "image") === images));
const isLoaded = () => !byId("stage").hidden && state.panels[0].values;

function panelAspect() {
  const {width, height} = pictureSize();
  return clamp(width * state.plane.across.mm / (height * state.plane.down.mm), ...ASPECTS);
}

function columnCount(roomPixels) {
  const panels = Math.max(...panelGroups().map(group => group.length));
  const most = clamp(Math.floor(roomPixels / NARROWEST_PANEL), 1, MOST_COLUMNS);
  return Number(byId("columns").value) || Math.ceil(panels / Math.ceil(panels / most));
}

function layOut() {
  const columns = columnCount(byId("viewer").clientWidth), {style} = byId("stage");
  style.setProperty("--columns", columns);
  style.setProperty("--aspect", panelAspect());
  style.setProperty("--widest", Number(byId("columns").value) ? "100vw" : `${WIDEST_PANEL}px`);
  // An error starts a new row if its uncertainty would not fit beside it.
  let column = 0;
  panelGroups()[1].forEach((panel, place, errors) => {
    const wraps = column === columns - 1 && errors[place + 1]?.kind === "uncertainty";
    panel.figure.style.gridColumnStart = wraps ? 1 : "auto";
    column = (wraps ? 1 : column + 1) % columns;
  });
}

function redraw() {
  if (!isLoaded()) return;
  const {pointer, panels, zoom, tool} = state;
  for (const panel of panels) {
    paintOnScreen(panel);
    panel.readout.value = pointer ? valueText(panel, panel.values[pixelAt(pointer)]) : "";
  }
  byId("pointer").value = pointer ? voxelAt(pointer).map((index, axis) => `${AXIS_NAMES[axis]} ${index}`).join(", ") : "";
  byId("zoom").value = `${zoom.toFixed(1)}×`;
  byId("stage").classList.toggle("dragging", zoom > 1 || tool !== "pan");
}

function reshade() {
  for (const [kind, group] of [["image", panelGroups()[0]], ["error", panelGroups()[1]]]) {
    const {low, high, stops} = scaleOf(kind), ramp = element("i", {className: "ramp"});
    ramp.style.background = `linear-gradient(to right, ${stops.map(colour => `rgb(${colour})`)})`;
    byId(`${kind}-scale`).replaceChildren(...group.length ? [significant(low), ramp, `${significant(high)} ${state.case.unit}`] : []);
  }
  if (isLoaded()) state.panels.forEach(shade);
  redraw();
}

/** `typed` is the field that the reader is still writing in. */
function setWindow(level, width, preset = -1, typed = null) {
  if (!(Number.isFinite(level) && width > 0)) return;
  Object.assign(state, {level, width});
  byId("window").value = preset;
  for (const name of ["level", "width"]) if (byId(name) !== typed) byId(name).value = significant(state[name]);
  reshade();
}

function usePreset(preset) {
  const [low, high] = state.case.windows[preset][1], width = significant(high - low, 3);
  setWindow(significant(low, 3) + width / 2, width, preset);
}

function setTool(tool) {
  state.tool = tool;
  for (const choice of byId("tools").querySelectorAll("button")) choice.ariaPressed = choice.value === tool;
  if (!isLoaded()) return;
  const {x, y} = state.centre, reach = 0.4 * pictureSize().width / state.zoom;
  if (tool === "profile") state.line ??= [snapped({x: x - reach, y}), snapped({x: x + reach, y})];
  else Object.assign(state, {line: null, lineOpen: false});
  showProfile();
  redraw();
}

async function showPosition(position) {
  const turn = ++latestLoad, {positions, name} = state.plane, place = positions.indexOf(position), absent = place < 0;
  state.position = position;
  Object.assign(byId("slice"), {max: positions.length - 1, value: place, ariaValueText: absent ? "" : positionName()});
  byId("slice").disabled = byId("previous").disabled = byId("next").disabled = positions.length < 2;
  byId("number").value = absent ? "No pictures" : `${capitalised(positionName())} of ${runsOf(allPositions())}`;
  byId("stage").hidden = byId("save-figure").disabled = absent;
  byId("absent").hidden = !absent;
  const heading = absent ? state.case.name : `${state.case.name}, ${name} ${positionName()}`;
  const skips = !absent && positions.length < allPositions().length;
  const share = skips ? ` Only the ${AXIS_NAMES[planeAxis()]}s listed below have pictures.` : "";
  byId("about").replaceChildren(element("b", {}, `${heading}.`), share, " ", element("span", {className: "muted"}, state.case.about));
  for (const choice of byId("pictured").querySelectorAll("button")) choice.ariaPressed = choice.textContent === `${position}`;
  byId("slice-chart").plot?.redraw(false);

  byId("stage").ariaBusy = !absent;
  if (!absent) {
    const pictures = await loadLayers();
    if (turn !== latestLoad) return;
    for (const panel of state.panels) {
      const read = panel.reader(pictures);
      panel.values = new Float32Array(pictures[0].counts.length).map((_, at) => read(at));
      panel.score.textContent = scoreText(panel);
    }
    reshade();
    setTool(state.tool);
    byId("stage").ariaBusy = false;
  }
  // The address holds the choice, so that Back, a reload and a link all return to it.
  const choice = {case: REPORT.cases.indexOf(state.case) + 1, plane: name, at: position ?? ""};
  history.replaceState(null, "", `#${new URLSearchParams(choice)}`);
}

function stepPicture(steps) {
  const {positions} = state.plane;
  showPosition(positions[clamp(positions.indexOf(state.position) + steps, 0, positions.length - 1)]);
}

function runsOf(numbers) {
  const starts = numbers.filter((number, at) => numbers[at - 1] !== number - 1);
  const ends = numbers.filter((number, at) => numbers[at + 1] !== number + 1);
  return starts.map((start, run) => start === ends[run] ? start : `${start}–${ends[run]}`).join(", ");
}

function listPictured() {
  const {positions} = state.plane, all = allPositions().length;
  const share = positions.length === all ? "all" : `${positions.length} of`;
  const list = positions.length > LISTED_ONE_BY_ONE ? [runsOf(positions)]
    : positions.flatMap(position => [button(position, () => showPosition(position)), " "]);
  byId("pictured").hidden = !positions.length || all === 1;
  byId("pictured").replaceChildren(`Pictures of ${share} ${all} ${AXIS_NAMES[planeAxis()]}s: `, ...list);
}

function showPlane(plane, wanted) {
  if (plane !== state.plane) {
    Object.assign(state, {plane, pointer: null, line: null, lineOpen: false});
    for (const panel of state.panels) panel.values = null;
    fit();
    layOut();
    listPictured();
    [...byId("planes").children].forEach((choice, place) => choice.ariaPressed = place === planeAxis());
  }
  const all = allPositions();
  showPosition(nearest(plane.positions, wanted ?? state.mark?.[planeAxis()] ?? all[all.length >> 1]));
}

function jumpToSlice(number) {
  showPlane(state.case.planes[0], number);
  byId("images").scrollIntoView({block: "nearest"});
}

function listWorst() {
  const {worst, planes: [slices], shape} = state.case;
  const choices = worst.map((number, method) => Object.assign(
    button(`${REPORT.methods[method].label}: ${number}`, () => jumpToSlice(number)),
    {disabled: !slices.positions.includes(number)},
  ));
  byId("worst").hidden = !worst.length || shape[0] === 1;
  byId("worst").replaceChildren("Each method's worst slice: ", ...choices);
}

function errorNote() {
  const {layers, reference, hasTruth} = state.case, kinds = state.panels.map(panel => panel.kind);
  const error = hasTruth ? "An error is the image minus the truth." : `Differences are from ${layers[reference].label}, which is no truth.`;
  const uncertainty = "An uncertainty is the SD that the method itself expects of its error.";
  return [kinds.includes("error") && error, kinds.includes("uncertainty") && uncertainty].filter(Boolean).join(" ");
}

function showCase(index, planeName, wanted) {
  const chosen = REPORT.cases[index], before = state.case, preset = byId("window").selectedOptions[0]?.text;
  Object.assign(state, {case: chosen, plane: null, panels: panelsOf(chosen), mark: null});
  byId("case").selectedIndex = index;
  for (const {canvas} of state.panels) listenTo(canvas);
  ["images", "errors"].forEach((id, group) => byId(id).replaceChildren(...panelGroups()[group].map(panel => panel.figure)));
  byId("error-note").textContent = errorNote();
  byId("planes").hidden = byId("stepper").hidden = chosen.planes.length < 2;
  byId("planes").replaceChildren(...chosen.planes.map(plane => button(capitalised(plane.name), () => showPlane(plane))));
  showPlane(chosen.planes.find(plane => plane.name === planeName && plane.positions.length) ?? chosen.planes[0], wanted);

  // A window in HU suits the next case too.
  const keeps = before?.unit === "HU" && chosen.unit === "HU", kept = chosen.windows.findIndex(([name]) => name === preset);
  const custom = Object.assign(new Option("Custom", -1), {disabled: true});
  byId("window").replaceChildren(...chosen.windows.map(([name], place) => new Option(name, place)), custom);
  if (keeps && kept < 0) setWindow(state.level, state.width);
  else usePreset(keeps ? kept : 0);
  if (!keeps) state.errorRange = chosen.unit === "HU" ? HU_ERROR_RANGE : significant(ERROR_SHARE * state.width, 1);
  byId("error-range").value = state.errorRange;
  listWorst();
  offerScores();
}

function showAddress() {
  const choice = new URLSearchParams(location.hash.slice(1)), index = Number(choice.get("case")) - 1;
  const first = REPORT.cases.findIndex(({planes}) => planes[0].positions.length), at = Number.parseInt(choice.get("at"));
  showCase(index in REPORT.cases ? index : first, choice.get("plane"), Number.isNaN(at) ? undefined : at);
}

function resize() {
  layOut();
  redraw();
  for (const {plot, clientWidth} of document.querySelectorAll(".chart")) if (clientWidth) plot?.setSize({width: clientWidth, height: plot.height});
}

function start() {
  const on = (id, type, action) => byId(id).addEventListener(type, ({target}) => action(target));
  const thenRedraw = action => () => {
    if (isLoaded()) action();
    redraw();
  };
  byId("case").append(...REPORT.cases.map(({name}) => new Option(name)));
  byId("stage").onkeydown = onKey;
  on("case", "change", ({selectedIndex}) => showCase(selectedIndex, state.plane.name));
  on("slice", "input", ({valueAsNumber}) => showPosition(state.plane.positions[valueAsNumber]));
  on("previous", "click", () => stepPicture(-1));
  on("next", "click", () => stepPicture(1));
  on("tools", "click", ({value}) => value && setTool(value));
  on("zoom-in", "click", thenRedraw(() => zoomBy(ZOOM_STEP)));
  on("zoom-out", "click", thenRedraw(() => zoomBy(1 / ZOOM_STEP)));
  on("fit", "click", thenRedraw(fit));
  on("window", "change", ({value}) => usePreset(value));
  on("level", "input", field => setWindow(field.valueAsNumber, state.width, -1, field));
  on("width", "input", field => setWindow(state.level, field.valueAsNumber, -1, field));
  on("error-range", "input", ({valueAsNumber}) => {
    if (valueAsNumber > 0) state.errorRange = valueAsNumber;
    reshade();
  });
  on("signed", "change", ({checked}) => {
    state.signed = checked;
    reshade();
  });
  on("columns", "change", resize);
  on("save-figure", "click", saveFigure);
  on("save-profile", "click", saveProfile);
  on("metric", "change", showSliceChart);
  on("slice-details", "toggle", showSliceTable);
  addEventListener("wheel", onPageWheel);
  addEventListener("hashchange", showAddress);
  showAddress();
  new ResizeObserver(() => requestAnimationFrame(resize)).observe(byId("controls"));
}

addEventListener("DOMContentLoaded", start);
