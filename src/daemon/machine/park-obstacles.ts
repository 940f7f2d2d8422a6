/** Adds to a reading what stands in the way of parking: on each card, and in each process of an attempt. */

import { rulesOutParking } from "../../common/rehearsal.js";
import type { Device, DeviceProcess } from "../../core/index.js";
import { placesOf } from "../../hardware/nvidia/libraries.js";
import { cardObstacleOf, obstacleAmong, obstacleInProcess } from "../../hardware/nvidia/park-obstacles.js";
import type { Tools } from "../../hardware/vendor.js";
import { failedChecksOf } from "../../store/rehearsals.js";
import type { Store } from "../../store/store.js";
import { isFrozen } from "../../system/cgroups.js";
import { nowMs } from "../../system/time.js";
import { tryGet } from "../../system/try.js";
import { FROZEN } from "../attempts/parking.js";

/** A memory map is long, so it is read only this often for planning. It is read afresh just before the lock. */
const REREAD_MS = 10_000;

export class ParkObstacles {
  private readonly byPid = new Map<number, { atMs: number; obstacle: Promise<string | undefined> }>();

  constructor(
    private readonly tools: Tools,
    private readonly store: Store,
  ) {}

  async mark(devices: Device[]): Promise<void> {
    for (const [pid, { atMs }] of this.byPid) if (nowMs() - atMs > REREAD_MS) this.byPid.delete(pid);
    for (const card of devices.filter(({ vendor }) => vendor === "nvidia")) {
      card.parkObstacle = cardObstacleOf(card) ?? this.libraryObstacle() ?? this.markRehearsal(card);
      if (card.parkObstacle !== null) continue;
      const own = card.processes?.filter(({ token }) => token !== undefined) ?? [];
      await Promise.all(own.map((listed) => this.markProcess(listed, own)));
    }
  }

  private libraryObstacle(): string | null {
    return this.tools.findLibrary(placesOf("libcuda.so.1")) ? null : "libcuda.so.1 cannot be loaded";
  }

  private markRehearsal(card: Device): string | null {
    const failed = tryGet(() => failedChecksOf(this.store.queries, card.uuid, card.driverVersion ?? ""));
    if (!failed) return "its GPU's last `hotdesk doctor --gpu` result cannot be read";
    card.hasFailedRehearsal = failed.length > 0;
    const check = failed.find(rulesOutParking);
    return check ? `its GPU failed the ${check} in \`hotdesk doctor --gpu\`` : null;
  }

  private async markProcess(listed: DeviceProcess, all: DeviceProcess[]): Promise<void> {
    const { pid, token } = listed;
    const known = this.byPid.get(pid) ?? { atMs: nowMs(), obstacle: obstacleInProcess(pid) };
    this.byPid.set(pid, known);
    const obstacle =
      listed.parkObstacle ??
      obstacleAmong(all.flatMap((other) => (other.token === token ? other.pid : []))) ??
      (isFrozen(pid) ? FROZEN : await known.obstacle);
    if (obstacle) listed.parkObstacle = obstacle;
  }
}
