import { logStartIn, positionAfter } from "../system/log-position.js";
import { connectionLost } from "./errors.js";
import { type Transport, throughRestarts } from "./transport.js";

/** A followed log goes on where it was after a restart of the daemon. */
export async function* readLog(daemon: Transport, path: string, follow: boolean): AsyncGenerator<Uint8Array> {
  let response = await daemon.send("GET", `${path}?follow=${follow}`);
  for (;;) {
    let readBytes = 0;
    try {
      for await (const chunk of response) {
        readBytes += chunk.length;
        yield chunk;
      }
      return;
    } catch {
      if (!follow) throw connectionLost();
      const position = positionAfter(logStartIn(response.headers), readBytes);
      response = await throughRestarts(() => daemon.send("GET", `${path}?follow=true&from=${position}`));
    }
  }
}
