// Reads what packing.py writes. The constants are that file's.

const NEIGHBOURS = [[0, -1], [-1, 0], [-1, -1], [-1, 1], [0, -2], [-2, 0], [-1, -2], [-2, -1], [-2, 1], [-1, 2], [-2, -2]];
const MARGIN = 2, WEIGHT_UNIT = 256, CONTEXT_NEIGHBOURS = 6, CONTEXTS = 14;
const FIRST_DIGIT = "(".charCodeAt(0), SKIPPED_DIGIT = "<".charCodeAt(0);

function fromBase85(text) {
  const words = new Uint32Array(text.length / 5);
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at), word = at / 5 | 0;
    words[word] = words[word] * 85 + code - FIRST_DIGIT - (code > SKIPPED_DIGIT ? 1 : 0);
  }
  return new Uint8Array(words.buffer, 4, words[0]);
}

/** The image's values are `counts` times `step`. */
async function unpack(text, width, height) {
  const inflated = new Response(fromBase85(text)).body.pipeThrough(new DecompressionStream("deflate"));
  const buffer = await new Response(inflated).arrayBuffer(), bytes = new Uint8Array(buffer);
  const [step] = new Float64Array(buffer, 0, 1), sizes = new Int32Array(buffer, 8, CONTEXTS);
  const weights = new Int16Array(buffer, 8 + sizes.byteLength, NEIGHBOURS.length - 1);
  const next = new Int32Array(CONTEXTS).fill(weights.byteOffset + weights.byteLength);
  for (let context = 1; context < CONTEXTS; context++) next[context] = next[context - 1] + 4 * sizes[context - 1];

  const stride = width + 2 * MARGIN, shifts = Int32Array.from(NEIGHBOURS, ([down, right]) => down * stride + right);
  const padded = new Int32Array(stride * (height + MARGIN)), misses = new Int32Array(padded.length);
  const counts = new Int32Array(width * height);

  function readRow(row) {
    for (let column = 0, at = (row + MARGIN) * stride + MARGIN; column < width; column++, at++) {
      const base = padded[at - 1];
      let total = WEIGHT_UNIT / 2, around = 0;
      for (let n = 0; n < weights.length; n++) total += weights[n] * (padded[at + shifts[n + 1]] - base);
      for (let n = 0; n < CONTEXT_NEIGHBOURS; n++) around += misses[at + shifts[n]];
      const context = Math.min(32 - Math.clz32(around), CONTEXTS - 1), from = next[context]++, size = sizes[context];
      const folded = bytes[from] | bytes[from + size] << 8 | bytes[from + 2 * size] << 16 | bytes[from + 3 * size] << 24;
      misses[at] = folded;
      counts[row * width + column] = padded[at] = base + Math.floor(total / WEIGHT_UNIT) + (folded >> 1 ^ -(folded & 1));
    }
  }

  for (let row = 0; row < height; row++) readRow(row);
  return {counts, step};
}
