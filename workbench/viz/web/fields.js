// The values of a panel's cells, and how they print. A label rounds as `Field.text` in panel.py does; a tip never rounds.

const MAX_LISTED = 32;

// Python's "%.4g".
function fourDigits(value) {
  if (!Number.isFinite(value)) return value > 0 ? "inf" : value < 0 ? "-inf" : "nan";
  if (value === 0) return Object.is(value, -0) ? "-0" : "0";
  const tieToEven = /^(-?\d\.\d\d[02468])50+(e.*)$/.exec(value.toExponential(40));  // JavaScript rounds a tie up
  const [digits, power] = (tieToEven?.slice(1).join("") ?? value.toExponential(3)).split("e").map(Number);
  if (power >= -4 && power < 4) return String(Number(`${digits}e${power}`));
  return `${digits}e${power < 0 ? "-" : "+"}${String(Math.abs(power)).padStart(2, "0")}`;
}

// The value itself if that is short, or else the fewest digits that tell it from every other of its type.
function allDigits(value, isSingle) {
  if (Object.is(value, -0)) return "-0";
  if (!Number.isFinite(value) || !isSingle || Number(value.toPrecision(10)) === value) return String(value);
  for (let digits = 1; ; digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === value) return String(short);
  }
}

export class Field {
  constructor({ values, absent, shape: [rows, cols, depth], names, passive, format }, read) {
    Object.assign(this, { values: read(values), absent: read(absent), depth, names, passive, format });
    this.isSingle = values[0] === "float32";
    if (format !== "float")  // integers come as differences
      for (let i = 1; i < this.values.length; i++) this.values[i] += this.values[i - 1];
    if (values[0].endsWith("int64"))  // a link compares these with the numbers of other panels
      this.values = Array.from(this.values, value => (Number.isSafeInteger(Number(value)) ? Number(value) : value));
    // An axis of length 1 broadcasts.
    Object.assign(this, { rowStride: rows > 1 ? cols * depth : 0, colStride: cols > 1 ? depth : 0 });
  }

  at(row, col) {
    const first = row * this.rowStride + col * this.colStride;
    return [...this.values.slice(first, first + this.depth)].filter((_, i) => !this.absent?.[first + i]);
  }

  holds(row, col, wanted) {
    const first = row * this.rowStride + col * this.colStride;
    for (let i = first; i < first + this.depth; i++) if (wanted.has(this.values[i]) && !this.absent?.[i]) return true;
    return false;
  }

  text(value, floatText) {
    if (this.names) return this.names[value];
    if (this.format === "float") return floatText(value, this.isSingle);
    return this.format === "hex" ? value.toString(16).replace(/^-?/, "$&0x") : String(value);
  }

  // A cell's distinct values, the third and later as an ellipsis. null if it has none.
  label(row, col) {
    const texts = [...new Set(this.at(row, col).map(value => this.text(value, fourDigits)))];
    return texts.length > 2 ? `${texts[0]},…` : texts.length ? texts.join(",") : null;
  }

  // A cell's values in order. null if it has none.
  tip(row, col) {
    const values = this.at(row, col), texts = values.slice(0, MAX_LISTED).map(value => this.text(value, allDigits));
    if (values.length > MAX_LISTED) texts.push(`and ${values.length - MAX_LISTED} more`);
    return values.length ? texts.join(", ") : null;
  }
}
