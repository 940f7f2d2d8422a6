// Stands in for nvidia-smi: the two CSV queries, with any fields in any order, and -L.
import { Cards, RESERVED_MIB } from "./cards.mjs";

const cards = new Cards();
const [query] = process.argv.slice(2);
const { gpus, fault, hideProcesses } = cards.machine;
cards.record({ event: "nvidia-smi", query: query.split("=")[0] });

if (fault?.hang) await cards.untilOpen(fault.hang);
else if (fault) {
  console.log(fault.text);
  process.exit(fault.exitCode);
}

function printRows(rows) {
  const fields = query.split("=")[1].split(",");
  for (const row of rows) console.log(fields.map((field) => row[field] ?? "[N/A]").join(", "));
}

if (query === "-L") {
  for (const [index, { name, uuid, slices = [] }] of gpus.entries()) {
    console.log(`GPU ${index}: ${name} (UUID: ${uuid})`);
    for (const [n, slice] of slices.entries())
      console.log(`  MIG ${slice.profile}     Device  ${n}: (UUID: ${slice.uuid})`);
  }
} else if (query.startsWith("--query-gpu=")) {
  printRows(
    gpus.map(({ uuid, name, totalMib, unified, slices, utilization = 0 }, index) => {
      const used = cards.usedMib(uuid);
      const memory = {
        "memory.total": totalMib,
        "memory.used": used,
        "memory.free": Math.max(0, totalMib - RESERVED_MIB - used),
      };
      const mode = slices ? { "mig.mode.current": "Enabled" } : { "utilization.gpu": utilization };
      return { index, uuid, name, "pci.bus_id": `00000000:0${index}:00.0`, ...mode, ...(!unified && memory) };
    }),
  );
} else if (query.startsWith("--query-compute-apps=")) {
  const listed = hideProcesses ? [] : cards.allocations().filter(({ pid, mib }) => pid && mib);
  printRows(
    listed.map(({ uuid, parent, pid, mib, name }) => ({
      gpu_uuid: parent ?? uuid,
      pid,
      used_gpu_memory: mib,
      process_name: name,
    })),
  );
} else {
  console.log("Invalid combination of input arguments.");
  process.exit(2);
}
