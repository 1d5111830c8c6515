const COMMONEST = 3;
const MAX_VALUE_CHARS = 40;

export default function ({ path, text, delimiter = "," }, dsh) {
  if ((path === undefined) === (text === undefined)) throw new Error("Give either path or text.");
  const [header, ...rows] = parse(text ?? dsh.read_file(path), delimiter);
  if (!header) return "There are no rows.";
  const columns = header.map((name, index) => `${name}: ${describe(rows.map((row) => row[index] ?? ""))}`);
  return [`Rows: ${rows.length}`, ...columns].join("\n");
}

// RFC 4180: a quoted field may hold delimiters, line breaks and doubled quotes.
function parse(text, delimiter) {
  const gap = `\\u${delimiter.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const field = new RegExp(`(?:"([^"]*(?:""[^"]*)*)"|([^${gap}\\r\\n]*))(${gap}|\\r\\n?|\\n|$)`, "g");
  const rows = [];
  let row = [];
  for (const [, quoted, plain, end] of text.replace(/^\uFEFF/, "").matchAll(field)) {
    row.push(plain ?? quoted.replaceAll('""', '"'));
    if (end === delimiter) continue;
    if (row.length > 1 || plain !== "") rows.push(row);
    row = [];
  }
  return rows;
}

function describe(cells) {
  const values = cells.filter((cell) => cell.trim() !== "");
  if (values.length === 0) return "empty";
  const numbers = values.map(Number);
  const summary = numbers.every(Number.isFinite) ? describeNumbers(numbers) : describeText(values);
  return values.length < cells.length ? `${summary}, ${cells.length - values.length} empty` : summary;
}

function describeNumbers(numbers) {
  const least = numbers.reduce((a, b) => Math.min(a, b));
  const most = numbers.reduce((a, b) => Math.max(a, b));
  const mean = numbers.reduce((a, b) => a + b) / numbers.length;
  return `${least} to ${most}, mean ${Number(mean.toPrecision(6))}`;
}

function describeText(values) {
  const counts = new Map();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  const commonest = [...counts]
    .sort(([, a], [, b]) => b - a)
    .slice(0, COMMONEST)
    .map(([value, count]) => `${JSON.stringify(value.slice(0, MAX_VALUE_CHARS))} (${count})`);
  return `${counts.size} distinct, such as ${commonest.join(", ")}`;
}
