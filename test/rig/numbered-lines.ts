// Output in which a lost or repeated line shows.
export const MIB = 2 ** 20;

/** Prints numbered lines of 64 bytes. With `gate`, it goes on with as many again once that opens. */
export const counter = (mib, gate) => [
  process.execPath,
  "-e",
  `const fs = require("fs"), lines = ${(mib * MIB) / 64};
   const print = (from) => { for (let n = from; n < from + lines; n += 64)
     process.stdout.write(Array.from({ length: 64 }, (_, k) => String(n + k).padEnd(63) + "\\n").join("")); };
   print(0);
   const timer = setInterval(() => { if (!${!!gate} || fs.existsSync(process.env.RIG_FOLDER + "/gates/${gate}"))
     { clearInterval(timer); if (${!!gate}) print(lines); } }, 20);`,
];

/** The runs of consecutive numbers in a log, with hotdesk's own lines between them. */
export function runsOf(text) {
  const runs = [];
  for (const line of text.split("\n").slice(0, -1)) {
    const [last, number] = [
      runs.at(-1),
      /^\d+ *$/.test(line) && line.length === 63 ? Number(line) : undefined,
    ];
    if (number === undefined) runs.push(line);
    else if (Array.isArray(last) && last[1] === number - 1) last[1] = number;
    else runs.push([number, number]);
  }
  return runs;
}
