// Draws a panel, on the screen or into a figure.

const SHADES = 511;
// Brightness grows with the size of an error, whichever its sign, so it also reads in grey.
const GREY = [[0, 0, 0], [255, 255, 255]];
const WARM = [[0, 0, 0], [150, 45, 20], [245, 140, 30], [255, 245, 200]];
const COOL = [[215, 240, 255], [70, 160, 240], [25, 65, 150]];
const LINE_COLOUR = "#ffd400", MARK_COLOUR = "#3ee08f";
const BLOCKY_FROM = 4; // screen pixels per image pixel

/** The ends and the colours of a kind of panel. */
function scaleOf(kind) {
  const {level, width, errorRange, signed} = state;
  if (kind === "image") return {low: level - width / 2, high: level + width / 2, stops: GREY};
  return signed ? {low: -errorRange, high: errorRange, stops: [...COOL, ...WARM]} : {low: 0, high: errorRange, stops: WARM};
}

function palette(stops) {
  const bytes = new Uint8ClampedArray(4 * SHADES).fill(255);
  for (let shade = 0; shade < SHADES; shade++) {
    const along = shade / (SHADES - 1) * (stops.length - 1), stop = Math.min(Math.floor(along), stops.length - 2);
    bytes.set(stops[stop].map((from, channel) => from + (stops[stop + 1][channel] - from) * (along - stop)), 4 * shade);
  }
  return new Uint32Array(bytes.buffer);
}

/** Windows the panel's values into its `source`, which zooming and panning then reuse. */
function shade({kind, values, source}) {
  const {low, high, stops} = scaleOf(kind), colours = palette(stops), gain = (SHADES - 1) / (high - low);
  const {width, height} = pictureSize(), image = new ImageData(width, height), pixels = new Uint32Array(image.data.buffer);
  const unsigned = kind === "error" && !state.signed;
  for (let at = 0; at < pixels.length; at++) {
    const value = unsigned ? Math.abs(values[at]) : values[at];
    pixels[at] = colours[clamp((value - low) * gain + 0.5, 0, SHADES - 1) | 0];
  }
  Object.assign(source, {width, height}).getContext("2d").putImageData(image, 0, 0);
}

function stroke(context, colour, ...segments) {
  context.beginPath();
  for (const [x, y, toX, toY] of segments) {
    context.moveTo(x, y);
    context.lineTo(toX, toY);
  }
  Object.assign(context, {strokeStyle: "#000a", lineWidth: 3}).stroke();
  Object.assign(context, {strokeStyle: colour, lineWidth: 1.5}).stroke();
}

function label(context, text, x, y, textAlign = "center") {
  Object.assign(context, {font: "12px system-ui", textAlign, textBaseline: "middle", lineJoin: "round"});
  Object.assign(context, {strokeStyle: "black", lineWidth: 3}).strokeText(text, x, y);
  Object.assign(context, {fillStyle: "white"}).fillText(text, x, y);
}

function paintBearings(context, width, height, perMm) {
  const [above, below] = state.plane.down.ends, [left, right] = state.plane.across.ends;
  if (above) {
    const sides = [[above, width / 2, 10], [below, width / 2, height - 9], [left, 9, height / 2], [right, width - 9, height / 2]];
    for (const side of sides) label(context, ...side);
  }
  const room = width / 4 / perMm, decade = 10 ** Math.floor(Math.log10(room));
  const length = decade * [5, 2, 1].find(factor => factor * decade <= room);
  stroke(context, "white", [8, height - 8, 8 + length * perMm, height - 8]);
  label(context, `${significant(length)} ${state.case.lengthUnit}`, 8, height - 19, "left");
}

/** Into the rectangle from the context's origin. */
function paint(context, panel, width, height, pointer) {
  const {left, top, scaleX, scaleY, perMm} = placed(width, height), {source} = panel;
  const onFrame = ({x, y}) => [left + x * scaleX, top + y * scaleY];
  context.save();
  context.beginPath();
  context.rect(0, 0, width, height);
  context.clip();
  Object.assign(context, {fillStyle: "black"}).fillRect(0, 0, width, height);
  Object.assign(context, {imageSmoothingEnabled: Math.min(scaleX, scaleY) < BLOCKY_FROM, imageSmoothingQuality: "high"});
  context.drawImage(source, left, top, source.width * scaleX, source.height * scaleY);
  if (panel === state.panels[0]) paintBearings(context, width, height, perMm);
  if (state.line) {
    const [x, y] = onFrame(state.line[0]);
    stroke(context, LINE_COLOUR, state.line.flatMap(onFrame));
    Object.assign(context, {fillStyle: LINE_COLOUR}).fillRect(x - 3, y - 3, 6, 6);
  }
  if (pointer) {
    const [x, y] = onFrame(pointer);
    stroke(context, MARK_COLOUR, ...[-1, 1].flatMap(side => [[x + 4 * side, y, x + 11 * side, y], [x, y + 4 * side, x, y + 11 * side]]));
  }
  context.restore();
}

function paintOnScreen(panel) {
  const {canvas} = panel, {width, height} = canvas.getBoundingClientRect();
  if (!width) return;
  Object.assign(canvas, {width: Math.round(width * devicePixelRatio), height: Math.round(height * devicePixelRatio)});
  const context = canvas.getContext("2d");
  context.scale(canvas.width / width, canvas.height / height);
  paint(context, panel, width, height, state.pointer);
}
