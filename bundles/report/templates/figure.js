// The pictures on show as one PNG for a paper, with their zoom, windows and scales.

const FIGURE = {panel: 300, gap: 4, title: 36, legend: 26, pixelsPerUnit: 3};

function paintLegend(context, kind, top) {
  const {low, high, stops} = scaleOf(kind), from = `${significant(low)}`, rampWidth = 100, middle = top + FIGURE.legend / 2;
  Object.assign(context, {font: "12px system-ui", fillStyle: "black"}).fillText(from, 0, middle);
  const left = context.measureText(from).width + 6, ramp = context.createLinearGradient(left, 0, left + rampWidth, 0);
  context.fillText(`${significant(high)} ${state.case.unit}`, left + rampWidth + 6, middle);
  stops.forEach((colour, stop) => ramp.addColorStop(stop / (stops.length - 1), `rgb(${colour})`));
  Object.assign(context, {fillStyle: ramp}).fillRect(left, middle - 5, rampWidth, 10);
  Object.assign(context, {strokeStyle: "black", lineWidth: 0.5}).strokeRect(left, middle - 5, rampWidth, 10);
}

function saveFigure() {
  const {panel: width, gap, title, legend, pixelsPerUnit} = FIGURE, height = width / panelAspect();
  const groups = panelGroups().filter(group => group.length), columns = columnCount(Infinity);
  const rowsOf = group => Math.ceil(group.length / columns);
  const canvas = element("canvas", {
    width: pixelsPerUnit * (columns * (width + gap) - gap),
    height: pixelsPerUnit * groups.reduce((sum, group) => sum + rowsOf(group) * (title + height) + legend, 0),
  });
  const context = canvas.getContext("2d");
  Object.assign(context, {fillStyle: "white", textBaseline: "middle"}).fillRect(0, 0, canvas.width, canvas.height);
  context.scale(pixelsPerUnit, pixelsPerUnit);
  for (const group of groups) {
    group.forEach((panel, place) => {
      const score = scoreText(panel);
      context.save();
      context.translate(place % columns * (width + gap), Math.floor(place / columns) * (title + height) + title);
      Object.assign(context, {font: "bold 14px system-ui", fillStyle: "black"}).fillText(panel.title, 0, score ? -25 : -10, width);
      Object.assign(context, {font: "12px system-ui"}).fillText(score, 0, -9, width);
      paint(context, panel, width, height, null);
      context.restore();
    });
    context.translate(0, rowsOf(group) * (title + height) + legend);
    paintLegend(context, group[0].kind, -legend);
  }
  const name = `${state.case.name}-${positionName()}.png`;
  canvas.toBlob(blob => save(name, blob));
}
