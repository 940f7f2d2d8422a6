/** Whether a job could run on a host, by that host's row and the core's own rules. The host has the last word. */

import { formatList } from "../../common/format.js";
import { sum } from "../../common/numbers.js";
import {
  amountOf,
  bestClassOf,
  demandOf,
  type Ledger,
  NO_FOREIGN_USE,
  newState,
  type Options,
  type Portion,
  place,
  type Rooms,
  type Settings,
  type State,
} from "../../core/index.js";
import { type Host, type HostRow, modelOn } from "../hosts/row.js";
import type { FleetJob } from "../job.js";

/** `cause` is a sentence. With `isLasting`, only a person can mend it. */
type Fit = { options: Options } | { cause: string; isLasting: boolean };

const rebuilt = new WeakMap<HostRow, { state: State; ledger: Ledger }>();

/** Rebuilds from a row as much of a host's state as placing a job reads. */
function stateOf(row: HostRow): { state: State; ledger: Ledger } {
  const known = rebuilt.get(row);
  if (known) return known;
  const settings = { exclude: [] as string[] } as Settings;
  const pauses = row.pausedDevices.map((device) => ({ device, untilMs: Infinity }));
  const { devices, faults } = row;
  const state = { ...newState({ settings, tokenPrefix: "", pauses }), devices, faults };
  const ledger: Ledger = new Map(
    row.rooms.map(({ pool, capacity, modelRoom }) => [
      pool,
      { pool, capacity, modelRoom, leases: new Map(), ...NO_FOREIGN_USE },
    ]),
  );
  rebuilt.set(row, { state, ledger });
  return { state, ledger };
}

/** Among hosts as among one host's devices, a job that names none goes only to the best class of GPU. */
export function hostsFor({ host, claim }: FleetJob, hosts: Host[]): Host[] {
  if (host !== null) return hosts.filter(({ row }) => host === row.name);
  if (claim.gpus === 0 || claim.selectors.length > 0) return hosts;
  const best = bestClassOf(hosts.flatMap(({ row }) => row.devices));
  return hosts.filter(({ row }) => (bestClassOf(row.devices) ?? best) === best);
}

export function fitOf(job: FleetJob, { row, state: presence }: Host, wallMs: number): Fit {
  const never = (cause: string): Fit => ({ cause, isLasting: true });
  const notNow = (cause: string): Fit => ({ cause, isLasting: false });
  const missing = job.needs.filter((name) => !modelOn(row, name));
  if (missing.length > 0) return never(`${row.name} has no model ${formatList(missing)}.`);
  const { container } = job;
  if (container && !row.json.drivers.some((one) => one !== "process" && one === (container.driver ?? one)))
    return never(`${row.name} has no ${container.driver ?? "container runtime"}.`);
  const { state, ledger } = stateOf(row);
  const resolution = demandOf(state, ledger, { kind: "job", name: "It", claim: job.claim }, false, 0);

  if ("problem" in resolution) {
    const { code, message } = resolution.problem;
    if (code === "gpu_unverifiable") return notNow(`The GPUs of ${row.name} cannot be read.`);
    return { cause: `On ${row.name}: ${message}`, isLasting: code !== "paused" };
  }
  const refusal = job.refusals.find(
    ({ host, untilMs }) => host === row.name && wallMs < (untilMs ?? Infinity),
  );
  if (refusal) return { cause: `On ${row.name}: ${refusal.message}`, isLasting: refusal.untilMs === null };
  if (presence !== "alive") return notNow(`${row.name} is silent.`);
  return row.bar ? notNow(`${row.name} ${row.bar}.`) : { options: resolution.demand.options };
}

/** Why each of the job's hosts can never run it, or `undefined` if some host may. */
export function lastingCauses(job: FleetJob, hosts: Host[], wallMs: number): string[] | undefined {
  const fits = hostsFor(job, hosts).map((host) => fitOf(job, host, wallMs));
  const causes = fits.flatMap((fit) => ("cause" in fit && fit.isLasting ? fit.cause : []));
  return causes.length === fits.length ? causes : undefined;
}

/** The room that rows show, less what has been sent to each host since. */
export class FreeRoom {
  private readonly taken = new Map<string, Portion[][]>();

  find(row: HostRow, options: Options): Portion[] | undefined {
    const rooms = this.roomsOn(row);
    return options.map((parts) => place(parts, rooms)).find(Boolean);
  }

  take({ name }: HostRow, portions: Portion[] | undefined): void {
    if (portions) this.taken.set(name, [...(this.taken.get(name) ?? []), portions]);
  }

  roomsOn(row: HostRow): Rooms {
    return (pool) => {
      const room = row.rooms.find((one) => one.pool === pool);
      const taken = sum(this.taken.get(row.name) ?? [], (portions) => amountOf(portions, pool));
      return room && { ...room, free: room.free - taken, vacant: room.vacant && taken === 0 };
    };
  }
}
