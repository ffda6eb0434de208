// Small helpers for the page. Text goes in as text nodes only, never as markup.

const byId = id => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const significant = (value, digits = 4) => Number(value.toPrecision(digits));
const capitalised = text => text[0].toUpperCase() + text.slice(1);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const button = (text, onclick) => element("button", {type: "button", onclick}, text);

function nearest(numbers, wanted) {
  return numbers.reduce((best, number) => Math.abs(number - wanted) < Math.abs(best - wanted) ? number : best, numbers[0]);
}

function save(name, blob) {
  element("a", {download: name.replace(/[^\p{L}\p{N}.-]+/gu, "_"), href: URL.createObjectURL(blob)}).click();
}

/** A uPlot chart that takes the place of the holder's last one. */
function chart(holder, xTitle, yTitle, series, data, options = {}) {
  holder.plot?.destroy();
  const axis = {font: "12px system-ui", labelFont: "13px system-ui", labelSize: 20, grid: {stroke: "#e6e9ed", width: 1}};
  const values = (_, ticks) => ticks.map(tick => String(significant(tick, 6)));
  holder.plot = new uPlot({
    width: holder.clientWidth,
    height: 230,
    scales: {x: {time: false}},
    cursor: {y: false, drag: {x: false}},
    axes: [{...axis, values, label: xTitle, size: 30, ...options.xAxis}, {...axis, values, label: yTitle, size: 56}],
    series: [{label: xTitle}, ...series],
    hooks: options.hooks ?? {},
  }, data, holder);
  return holder.plot;
}
