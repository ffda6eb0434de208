// Every slice's scores, as a chart and as a table.

const scoreFigure = (name, value) => Number.isFinite(value) ? value.toFixed(REPORT.metrics[name].digits) : "–";
const WHOLE_STEPS = [1, 10, 100, 1000, 10000].flatMap(decade => [decade, 2 * decade, 5 * decade]);

function markSliceOnShow(plot) {
  if (state.plane !== state.case.planes[0] || state.position === undefined) return;
  const {ctx, bbox} = plot, x = plot.valToPos(state.position, "x", true);
  ctx.save();
  ctx.beginPath();
  ctx.setLineDash([4 * devicePixelRatio]);
  ctx.moveTo(x, bbox.top);
  ctx.lineTo(x, bbox.top + bbox.height);
  Object.assign(ctx, {strokeStyle: "#56616d", lineWidth: devicePixelRatio}).stroke();
  ctx.restore();
}

function showSliceChart() {
  const name = byId("metric").value, {scores, planes: [slices], first} = state.case, numbers = allPositions(0);
  if (byId("by-slice").hidden) return;
  const scored = REPORT.methods.map((method, index) => ({...method, values: scores[index][name]})).filter(({values}) => values);
  const series = scored.map(({label, colour}) => ({
    label,
    stroke: colour,
    width: 1.5,
    value: (_, value) => scoreFigure(name, value),
    points: {show: true, size: 7, fill: colour, filter: () => slices.positions.map(number => number - first)},
  }));
  const data = [numbers, ...scored.map(({values}) => values.map(value => Number.isFinite(value) ? value : null))];
  const options = {xAxis: {incrs: WHOLE_STEPS}, hooks: {draw: [markSliceOnShow]}};
  const plot = chart(byId("slice-chart"), "Slice", REPORT.metrics[name].title, series, data, options);
  plot.over.onclick = event => jumpToSlice(plot.posToVal(event.offsetX, "x"));
}

function showSliceTable() {
  if (!byId("slice-details").open) return;
  const {metrics, scores, first, planes: [slices]} = state.case;
  const titles = metrics.map(name => element("th", {}, REPORT.metrics[name].title));
  const head = element("tr", {}, element("th", {}, "Slice"), element("th", {className: "text"}, "Method"), ...titles);
  const body = element("tbody");
  for (const number of allPositions(0)) {
    REPORT.methods.forEach(({label}, method) => {
      const slice = !method && slices.positions.includes(number) ? button(number, () => jumpToSlice(number)) : number;
      const cells = metrics.map(name => element("td", {}, scoreFigure(name, scores[method][name]?.[number - first])));
      body.append(element("tr", {}, element("td", {}, slice), element("td", {className: "text"}, label), ...cells));
    });
  }
  byId("slice-table").replaceChildren(element("thead", {}, head), body);
}

function offerScores() {
  const {metrics, shape} = state.case, chosen = byId("metric").value;
  byId("by-slice").hidden = !metrics.length || shape[0] === 1;
  byId("metric").replaceChildren(...metrics.map(name => new Option(REPORT.metrics[name].title, name, false, name === chosen)));
  showSliceChart();
  showSliceTable();
}
