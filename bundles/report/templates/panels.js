// The panels of a case: each method's image, the reference, and the errors with their uncertainties.

const AIR_HU = -1000;
const KEPT_PICTURES = 8;
const unpacked = new Map();

/** The layers at the chosen position. */
function loadLayers() {
  const id = `p${REPORT.cases.indexOf(state.case)}-${planeAxis()}-${state.position}`;
  const {width, height} = pictureSize();
  if (!unpacked.has(id)) {
    unpacked.set(id, Promise.all(byId(id).content.textContent.split(" ").map(text => unpack(text, width, height))));
    if (unpacked.size > KEPT_PICTURES) unpacked.delete(unpacked.keys().next().value);
  }
  return unpacked.get(id);
}

function panelsOf({layers, reference, hasTruth}) {
  const find = (kind, label) => layers.findIndex(layer => layer.kind === kind && layer.label === label);
  const own = layer => pictures => at => pictures[layer].counts[at] * pictures[layer].step;
  const images = [], errors = [];
  REPORT.methods.forEach(({label, colour}, method) => {
    const image = find("image", label), uncertainty = find("uncertainty", label);
    // The scan was simulated with anything below air as air.
    const floor = hasTruth ? AIR_HU : -Infinity;
    const error = pictures => {
      const ours = own(image)(pictures), theirs = own(reference)(pictures);
      return at => ours(at) - Math.max(theirs(at), floor);
    };
    images.push({kind: "image", title: label, colour, method, reader: own(image)});
    if (image !== reference) errors.push({kind: "error", title: `${label} ${hasTruth ? "error" : "difference"}`, reader: error});
    if (uncertainty >= 0) errors.push({kind: "uncertainty", title: `${label} uncertainty`, reader: own(uncertainty)});
  });
  if (layers[reference].kind === "reference") {
    images.push({kind: "image", title: layers[reference].label, colour: "#000000", reader: own(reference)});
  }
  return [...images, ...errors].map(withElements);
}

function withElements(panel) {
  const canvas = element("canvas", {role: "img", ariaLabel: panel.title}), score = element("span"), readout = element("output", {ariaLive: "off"});
  const caption = element("figcaption", {}, element("b", {}, panel.title), " ", score);
  const figure = element("figure", {}, caption, element("div", {className: "picture"}, canvas, readout));
  return {...panel, figure, canvas, score, readout, source: element("canvas")};
}

/** The scores of the slice on show. */
function scoreText({method}) {
  const {planes, scores, first, metrics, worst} = state.case;
  if (method === undefined || state.plane !== planes[0]) return "";
  const parts = ["psnr", "ssim", "unseen_error"].filter(name => metrics.includes(name)).map(name => {
    const {name: title, unit} = REPORT.metrics[name], value = scoreFigure(name, scores[method][name][state.position - first]);
    return name === "psnr" ? `${value} ${unit}` : unit ? `${value}${unit} on unused views` : `${title} ${value}`;
  });
  return [...parts, ...worst[method] === state.position && state.case.shape[0] > 1 ? ["worst"] : []].join(" · ");
}

function valueText(panel, value) {
  const sign = panel.kind === "error" && value > 0 ? "+" : "";
  return state.case.unit === "HU" ? `${sign}${value} HU` : `${sign}${significant(value, 5)}`;
}
