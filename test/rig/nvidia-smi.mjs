// Stands in for nvidia-smi: the two CSV queries, with any fields in any order, and -L.
// The program only passes its query to this server, as starting Node for every reading would be most of the tests' time.
import { writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { RESERVED_MIB } from "./cards.mjs";

const SCRIPT = `#!/bin/bash
read -r port <"$0.port"
exec 3<>"/dev/tcp/127.0.0.1/$port"
echo "$1" >&3
read -r code <&3
while IFS= read -r line; do printf '%s\\n' "$line"; done <&3
exit "$code"
`;

/** Puts the program into the folder `bin`. Returns the way to end its server. */
export function installNvidiaSmi(cards, bin) {
  const program = join(bin, "nvidia-smi");
  writeFileSync(program, SCRIPT, { mode: 0o755 });
  const server = createServer((socket) => {
    socket.on("error", () => {});
    socket.once("data", async (query) => {
      const [code, ...lines] = await answer(cards, `${query}`.trim(), () => !socket.destroyed).catch(() => [
        255,
      ]);
      socket.end([code, ...lines, ""].join("\n"));
    });
  });
  server.listen(0, "127.0.0.1", () => writeFileSync(`${program}.port`, `${server.address().port}\n`));
  return () => server.close();
}

/** The exit code, and then the lines. */
async function answer(cards, query, isWanted) {
  const { gpus, fault, hideProcesses, smiMs } = cards.machine;
  cards.record({ event: "nvidia-smi", query: query.split("=")[0] });
  if (fault?.hang) await cards.untilOpen(fault.hang, isWanted);
  else if (fault) return [fault.exitCode, fault.text];

  if (smiMs) await sleep(smiMs);

  const fields = query.split("=")[1]?.split(",");
  const table = (rows) => [0, ...rows.map((row) => fields.map((field) => row[field] ?? "[N/A]").join(", "))];
  if (query === "-L") {
    const lines = gpus.flatMap(({ name, uuid, slices = [] }, index) => [
      `GPU ${index}: ${name} (UUID: ${uuid})`,
      ...slices.map((slice, n) => `  MIG ${slice.profile}     Device  ${n}: (UUID: ${slice.uuid})`),
    ]);
    return [0, ...lines];
  }
  if (query.startsWith("--query-gpu=")) {
    return table(
      gpus.map(
        ({ uuid, name, totalMib, unified, slices, utilization = 0, computeMode = "Default" }, index) => {
          const used = cards.usedMib(uuid);
          const memory = {
            "memory.total": totalMib,
            "memory.used": used,
            "memory.free": Math.max(0, totalMib - RESERVED_MIB - used),
          };
          const mode = slices ? { "mig.mode.current": "Enabled" } : { "utilization.gpu": utilization };
          return {
            index,
            uuid,
            name,
            "pci.bus_id": `00000000:0${index}:00.0`,
            compute_mode: computeMode,
            driver_version: "580.65.06",
            ...mode,
            ...(!unified && memory),
          };
        },
      ),
    );
  }
  if (query.startsWith("--query-compute-apps=")) {
    const listed = hideProcesses ? [] : cards.allocations().filter(({ pid, mib }) => pid && mib);
    return table(
      listed.map(({ uuid, parent, pid, mib, name }) => ({
        gpu_uuid: parent ?? uuid,
        pid,
        used_gpu_memory: mib,
        process_name: name,
      })),
    );
  }
  return [2, "Invalid combination of input arguments."];
}
