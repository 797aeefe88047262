import { ratioOf, round, type Sheet } from "./sheet.js";

const [WIDTH, ORIGIN, DECADE, STEP] = [860, 500, 150, 24];

/** Each sheet's first ratio, as bars from 1 on a logarithmic scale. */
export function chart(sheets: readonly Sheet[]): string {
  const lines = sheets.flatMap(({ title, rows, ratios: [ratio] }) => {
    if (!ratio) return [];
    const bars = rows.flatMap((row) => (ratioOf(row, ratio) ? { label: row.title, times: ratioOf(row, ratio) } : []));
    return [{ label: `${title}: ${ratio.of} over ${ratio.to}`, times: undefined }, ...bars];
  });
  const drawn = lines.map(({ label, times }, index) => {
    const y = 12 + index * STEP;
    if (times === undefined) return `<text x="10" y="${y + 14}" font-weight="bold">${label}</text>`;
    const length = Math.round(Math.log10(times) * DECADE);
    return `<text x="10" y="${y + 14}">${label}</text>
<rect x="${ORIGIN + Math.min(length, 0)}" y="${y}" width="${Math.max(Math.abs(length), 1)}" height="18" fill="#2a7f62"/>
<text x="${ORIGIN + Math.max(length, 0) + 6}" y="${y + 14}">${round(times)}×</text>`;
  });
  const height = 24 + lines.length * STEP;
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${height}" font-family="sans-serif" font-size="13">
<rect width="${WIDTH}" height="${height}" fill="white"/>
${drawn.join("\n")}
</svg>
`;
}
