import { brokeOff } from "./errors.js";
import { type Transport, throughRestarts } from "./transport.js";

/** A followed log goes on where it was after a restart of the daemon. */
export async function* readLog(daemon: Transport, path: string, follow: boolean): AsyncGenerator<Uint8Array> {
  let response = await daemon.send("GET", `${path}?follow=${follow}`);
  let position = Number(response.headers["hotdesk-log-start"]);
  for (;;) {
    try {
      for await (const chunk of response) {
        position += chunk.length;
        yield chunk;
      }
      return;
    } catch {
      if (!follow) throw brokeOff();
      response = await throughRestarts(() => daemon.send("GET", `${path}?follow=true&from=${position}`));
      position = Number(response.headers["hotdesk-log-start"]);
    }
  }
}
