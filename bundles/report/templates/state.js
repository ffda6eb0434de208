// What the viewer shows. Points are {x, y} in the picture's pixels, from its top left corner.

const AXIS_NAMES = ["slice", "row", "column"];
const MOST_ZOOM = 64;

const state = {
  case: null,
  plane: null,
  position: null,
  panels: [],
  level: 0,
  width: 1,
  errorRange: 1,
  signed: false,
  tool: "pan",
  zoom: 1,
  centre: null,
  pointer: null,
  mark: null, // [slice, row, column] of the last click
  line: null, // [start, end] of the profile
  lineOpen: false, // its end follows the keyboard's pointer
};

const pictureSize = () => ({width: state.plane.across.indices.length, height: state.plane.down.indices.length});
const planeAxis = () => state.case.planes.indexOf(state.plane);
const positionName = () => `${AXIS_NAMES[planeAxis()]} ${state.position}`;

/** With a picture or without. */
function allPositions(axis = planeAxis()) {
  return Array.from({length: state.case.shape[axis]}, (_, index) => index + (axis ? 0 : state.case.first));
}

function isInside({x, y}) {
  const {width, height} = pictureSize();
  return x >= 0 && y >= 0 && x < width && y < height;
}

/** The middle of the picture's nearest pixel. */
function snapped({x, y}) {
  const {width, height} = pictureSize();
  return {x: clamp(Math.floor(x), 0, width - 1) + 0.5, y: clamp(Math.floor(y), 0, height - 1) + 0.5};
}

const pixelAt = ({x, y}) => Math.floor(y) * pictureSize().width + Math.floor(x);

function voxelAt({x, y}) {
  const {down, across} = state.plane, voxel = Array(3).fill(state.position);
  voxel[down.number] = down.indices[Math.floor(y)];
  voxel[across.number] = across.indices[Math.floor(x)];
  return voxel;
}

/** Where the picture's corner lies in a frame of this size, and how large its pixels are there. */
function placed(frameWidth, frameHeight) {
  const {width, height} = pictureSize(), {down, across} = state.plane;
  const perMm = state.zoom * Math.min(frameWidth / (width * across.mm), frameHeight / (height * down.mm));
  const scaleX = perMm * across.mm, scaleY = perMm * down.mm;
  return {perMm, scaleX, scaleY, left: frameWidth / 2 - state.centre.x * scaleX, top: frameHeight / 2 - state.centre.y * scaleY};
}

/** As far as the picture still fills the frame. */
function panTo({x, y}) {
  const {width, height} = pictureSize(), frame = state.panels[0].canvas.getBoundingClientRect();
  const {scaleX, scaleY} = placed(frame.width, frame.height);
  const marginX = Math.min(width, frame.width / scaleX) / 2, marginY = Math.min(height, frame.height / scaleY) / 2;
  state.centre = {x: clamp(x, marginX, width - marginX), y: clamp(y, marginY, height - marginY)};
}

/** `fixed` stays where it is on the screen. */
function zoomBy(factor, fixed = state.centre) {
  const zoom = clamp(state.zoom * factor, 1, MOST_ZOOM), kept = state.zoom / zoom, {x, y} = state.centre;
  state.zoom = zoom;
  panTo({x: fixed.x + (x - fixed.x) * kept, y: fixed.y + (y - fixed.y) * kept});
}

function fit() {
  const {width, height} = pictureSize();
  Object.assign(state, {zoom: 1, centre: {x: width / 2, y: height / 2}});
}
