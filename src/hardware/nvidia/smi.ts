/** Reads NVIDIA's cards with nvidia-smi, where NVML cannot be loaded. */
import type { DeviceProcess } from "../../core/index.js";
import { numberOf, pciAddressOf, toolErrorOf, type VendorReading } from "../reading.js";
import type { Tools } from "../vendor.js";
import { type Card, readingOf } from "./cards.js";
import { slicesOf } from "./smi-mig.js";

/** On WSL nvidia-smi is in a folder that a service's PATH lacks. */
const PROGRAMS = ["nvidia-smi", "/usr/lib/wsl/lib/nvidia-smi"];
const CSV = "--format=csv,noheader,nounits";
const MIG_FIELD = "mig.mode.current";
/** The fields after the name. A name may hold a comma, so a row is read from its end. */
const FIELDS = [
  "pci.bus_id",
  "memory.total",
  "memory.used",
  "memory.free",
  "utilization.gpu",
  "power.draw",
  "temperature.gpu",
  "compute_mode",
  "driver_version",
  MIG_FIELD,
] as const;
const PROCESS_FIELDS = "gpu_uuid,pid,used_gpu_memory,process_name";

/** Faults that take a reboot or an administrator. */
const LASTING =
  /version mismatch|couldn't communicate|GPU is lost|fallen off|No devices were found|Insufficient Permissions|couldn't find libnvidia/i;

type SmiRow = Record<"index" | "uuid" | "name", string> & Partial<Record<(typeof FIELDS)[number], string>>;
type RunSmi = (...args: string[]) => ReturnType<Tools["run"]>;

const linesOf = (text: string): string[] => text.split(/\r?\n/).filter((line) => line.trim() !== "");

function parseRow(line: string, fields: readonly string[]): SmiRow | undefined {
  const [index = "", uuid = "", ...cells] = line.split(",").map((cell) => cell.trim());
  // A Jetson's UUID has no `GPU-` before it.
  const isUuid = /^(GPU-|[\da-f]{8}-)/i.test(uuid);
  if (numberOf(index) === null || !isUuid || cells.length <= fields.length) return undefined;
  const values = cells.splice(-fields.length);
  // In a row that was cut short, a comma in the name would move the bus ID in among the figures.
  if (values.slice(1).some((cell) => cell.includes(":"))) return undefined;
  return {
    ...Object.fromEntries(fields.map((field, nth) => [field, values[nth]])),
    index,
    uuid,
    name: cells.join(", "),
  };
}

async function readProcesses(run: RunSmi): Promise<(DeviceProcess & { uuid: string })[] | null> {
  const { stdout, exitCode } = await run(`--query-compute-apps=${PROCESS_FIELDS}`, CSV);
  if (exitCode !== 0) return null;
  return linesOf(stdout).flatMap((line) => {
    const [uuid = "", pid, used, ...name] = line.split(",");
    if (numberOf(pid) === null) return [];
    return { uuid: uuid.trim(), pid: Number(pid), usedMib: numberOf(used), name: name.join(",").trim() };
  });
}

async function readRows(run: RunSmi, fields: readonly string[]): Promise<{ rows: SmiRow[]; error?: string }> {
  const { stdout, stderr, exitCode } = await run(`--query-gpu=index,uuid,name,${fields.join()}`, CSV);
  // A driver from before MIG refuses the whole query for that one field.
  if (fields.includes(MIG_FIELD) && `${stdout}${stderr}`.includes(`"${MIG_FIELD}" is not a valid field`))
    return readRows(run, FIELDS.slice(0, FIELDS.indexOf(MIG_FIELD)));
  const rows = linesOf(stdout).flatMap((line) => parseRow(line, fields) ?? []);
  // Errors go to stdout, at times between good rows. A warning (a bad infoROM) leaves the rows true.
  const errors = linesOf(stdout).filter((line) => !parseRow(line, fields) && !line.startsWith("WARNING"));
  if (rows.length > 0 && errors.length === 0) return { rows };
  return { rows, error: toolErrorOf("nvidia-smi", `${errors.join("\n")}\n${stderr}`, exitCode) };
}

const COMPUTE_MODES: Record<string, Card["computeMode"]> = {
  Exclusive_Process: "exclusive",
  Prohibited: "prohibited",
};

export async function readSmi(tools: Tools): Promise<VendorReading | undefined> {
  const program = PROGRAMS.find((name) => tools.has(name));
  if (!program) return undefined;
  const run: RunSmi = (...args) => tools.run(program, args);
  // Processes first: memory that is taken between the two queries then shows as too much, not too little.
  const processes = await readProcesses(run);
  const { rows, error } = await readRows(run, FIELDS);
  const hasMig = (row: SmiRow) => row[MIG_FIELD] === "Enabled";
  const listing = rows.some(hasMig) ? (await run("-L")).stdout : "";
  const cards = rows.map((row) => {
    const watts = numberOf(row["power.draw"]);
    const card = {
      uuid: row.uuid,
      index: Number(row.index),
      name: row.name,
      vendor: "nvidia",
      bus: pciAddressOf(row["pci.bus_id"]),
      driverVersion: row.driver_version?.match(/^[\d.]+$/)?.[0],
      runtimeId: row.index,
      unified: /^\[?(N\/A|Not Supported)\]?$/.test(row["memory.total"] ?? ""),
      totalMib: numberOf(row["memory.total"]),
      usedMib: numberOf(row["memory.used"]),
      freeMib: numberOf(row["memory.free"]),
      utilizationPercent: numberOf(row["utilization.gpu"]),
      powerWatts: watts === null ? null : Math.round(watts),
      temperatureCelsius: numberOf(row["temperature.gpu"]),
      processes: processes?.flatMap(({ uuid, ...process }) => (uuid === row.uuid ? process : [])) ?? null,
    };
    const devices = hasMig(row) ? slicesOf(card, listing) : [card];
    return { devices, computeMode: COMPUTE_MODES[row.compute_mode ?? ""] };
  });
  return readingOf(cards, !error, error ? { message: error, lasting: LASTING.test(error) } : undefined);
}
