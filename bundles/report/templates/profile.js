// The values along a line. They are those of the nearest pixels, with no interpolation.

function profile() {
  const [start, end] = state.line, across = end.x - start.x, down = end.y - start.y;
  const steps = Math.max(Math.abs(across), Math.abs(down), 1);
  const length = Math.hypot(across * state.plane.across.mm, down * state.plane.down.mm);
  const shares = Array.from({length: steps + 1}, (_, step) => step / steps);
  const pixels = shares.map(share => pixelAt({x: start.x + share * across, y: start.y + share * down}));
  const panels = state.panels.filter(panel => panel.kind === "image");
  return {
    panels,
    along: `Distance, ${state.case.lengthUnit}`,
    columns: [
      shares.map(share => significant(share * length, 6)),
      ...panels.map(panel => pixels.map(at => significant(panel.values[at], 7))),
    ],
  };
}

function showProfile() {
  byId("profile").hidden = !state.line;
  if (!state.line || !isLoaded()) return;
  const {panels, along, columns} = profile(), value = (_, figure) => figure ?? "–";
  const series = panels.map(({title, colour}) => ({label: title, stroke: colour, width: 1.5, value, points: {show: false}}));
  chart(byId("profile-chart"), along, state.case.unit, series, columns);
}

/** A spreadsheet would run a cell that starts like a formula. */
const csvText = text => `"${text.replace(/^(?=\s*[=+\-@])/, "'").replaceAll('"', '""')}"`;

function saveProfile() {
  const {panels, along, columns} = profile(), titles = [along, ...panels.map(panel => panel.title)].map(csvText);
  const lines = [titles, ...columns[0].map((_, row) => columns.map(column => column[row]))].map(cells => `${cells}\r\n`);
  save(`${state.case.name}-${positionName()}-profile.csv`, new Blob(["\ufeff", ...lines], {type: "text/csv"}));
}
