(function show(value, within = []) {
  if (typeof value === "string") return JSON.stringify(value);
  if (typeof value === "function") return `[Function ${value.name}]`;
  if (typeof value !== "object" || value === null) return String(value);
  if (value instanceof Error || value instanceof RegExp) return String(value);
  if (value instanceof Date) return value.toJSON() ?? "Invalid Date";
  if (within.includes(value)) return "[Circular]";
  if (within.length > 5) return "...";

  const inner = (item) => show(item, [...within, value]);
  const list = (items, each) => Array.from(items, each).join(", ");
  if (value instanceof Map) return `Map { ${list(value, (entry) => entry.map(inner).join(" => "))} }`;
  if (value instanceof Set) return `Set { ${list(value, inner)} }`;
  if (Array.isArray(value) || ArrayBuffer.isView(value)) return `[${list(value, inner)}]`;
  return `{ ${list(Object.entries(value), ([key, item]) => `${key}: ${inner(item)}`)} }`;
});
