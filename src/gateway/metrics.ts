/** The ledger for Prometheus, as of the last reading: a scrape never reads the hardware. */
import { Gauge, Registry } from "prom-client";
import { isCard, MEMORY } from "../core/claim.js";
import { leasedOf, ledgerOf } from "../core/ledger.js";
import type { State } from "../core/state.js";

export async function metricsOf(state: State): Promise<{ contentType: string; text: string }> {
  const registry = new Registry();
  const gauge = (name: string, help: string, labelNames: string[]) =>
    new Gauge({ name: `hotdesk_${name}`, help, labelNames, registers: [registry] });
  const capacity = gauge("capacity_bytes", "Memory that can be leased.", ["pool"]);
  const leased = gauge("leased_bytes", "Memory counted for leases.", ["pool"]);
  const foreign = gauge("foreign_bytes", "Memory taken by what hotdesk did not start.", ["pool"]);
  const workloads = gauge("workloads", "Live workloads.", ["kind", "state"]);

  for (const account of ledgerOf(state).values()) {
    if (!isCard(account.pool) && account.pool !== MEMORY) continue;
    const labels = { pool: account.pool };
    capacity.set(labels, account.capacity * 2 ** 20);
    leased.set(labels, leasedOf(account) * 2 ** 20);
    foreign.set(labels, account.foreign * 2 ** 20);
  }
  for (const workload of [...state.waiters.values(), ...state.holders])
    workloads.inc({ kind: workload.kind, state: workload.state });
  return { contentType: registry.contentType, text: await registry.metrics() };
}
