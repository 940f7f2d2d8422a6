// Several daemons with cards of their own, each on its own wire to one real Valkey.
import { expect, onTestFinished } from "vitest";
import { Desk, eventually } from "./desk.js";
import { needProgram } from "./needs.js";
import { Valkey } from "./valkey.mjs";

export const SECRET = "5f0c9a7e31d84b62a0e6c3f9172d8b45";

export async function startValkey(context, flags) {
  const valkey = await new Valkey(needProgram(context, "valkey-server"), flags).start();
  onTestFinished(() => valkey.close());
  return valkey;
}

/** Gives a desk a wire and a config, and leaves it to be started. */
export async function enlist(valkey, name, { cards, fleet, ...config } = {}, desk = new Desk({ cards })) {
  desk.wire = await valkey.wire();
  desk.config = {
    budget: { memory: "off", cpus: "off" },
    ...config,
    fleet: { url: `redis://127.0.0.1:${desk.wire.port}`, name, secret: SECRET, heartbeat: "500ms", ...fleet },
  };
  desk.writeConfig(desk.config);
  return Object.assign(desk, { name });
}

export const sees = (desk, alive) =>
  eventually(async () => {
    const { hosts, fleet_error } = await desk.api("/hosts");
    expect([hosts.flatMap((host) => (host.alive ? host.name : [])), fleet_error]).toEqual([alive, null]);
  });

/** `hosts` are configs by name, with `cards`. `fleet` goes into each. */
export async function startFleet(context, hosts, fleet = {}) {
  const valkey = await startValkey(context);
  const desks = await Promise.all(
    Object.entries(hosts).map(async ([name, own]) =>
      (await enlist(valkey, name, { ...own, fleet: { ...fleet, ...own.fleet } })).serve(),
    ),
  );
  await Promise.all(desks.map((desk) => sees(desk, Object.keys(hosts))));
  return { valkey, ...Object.fromEntries(desks.map((desk) => [desk.name, desk])) };
}

export const shows = (desk, id, fields) =>
  eventually(async () => expect(await desk.api(`/workloads/${id}`)).toMatchObject(fields));
