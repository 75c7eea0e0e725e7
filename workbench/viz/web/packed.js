// Opens what `pack` in bundles.py made. It may come from a notebook that nobody trusts, so it is only ever data.

const ARRAYS = { bool: Uint8Array, uint8: Uint8Array, uint16: Uint16Array, int32: Int32Array, int64: BigInt64Array,
                 uint64: BigUint64Array, float32: Float32Array, float64: Float64Array };
const MAX_BYTES = 2 ** 30;

export const VERSION = 1;

export function add(parent, tag, className = "", textContent = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent }));
}

// As the source of an image, an SVG can run no script and fetch nothing.
export function svgAddress(svg) {
  return `data:image/svg+xml;base64,${btoa(Array.from(new TextEncoder().encode(svg), byte => String.fromCharCode(byte)).join(""))}`;
}

function inflate(base64) {
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  let size = 0;
  const bounded = new TransformStream({
    transform(chunk, stream) {
      if ((size += chunk.length) > MAX_BYTES) throw new RangeError("it has over 1 GiB of data");
      stream.enqueue(chunk);
    },
  });
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate")).pipeThrough(bounded));
}

// The description, and a function that reads an array from the [type, first byte, length] that the description gives.
export async function unpack({ version, json, buffer }) {
  if (version !== VERSION) throw new RangeError("it needs a later release of the workbench");
  const [description, bytes] = await Promise.all([inflate(json).json(), buffer && inflate(buffer).arrayBuffer()]);
  return [description, place => place && new ARRAYS[place[0]](bytes, place[1], place[2])];
}
