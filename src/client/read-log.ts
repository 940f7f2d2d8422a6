import type { IncomingMessage } from "node:http";
import { brokeOff } from "./errors.js";
import { type Transport, throughRestarts } from "./transport.js";

/** The head of a log that was cut has positions of its own. */
function positionAfter({ headers }: IncomingMessage, readBytes: number): number {
  const [headStart = 0, headBytes = 0] = `${headers["hotdesk-log-head"] ?? "0,0"}`.split(",").map(Number);
  return (
    readBytes + (headBytes > 0 && readBytes <= headBytes ? headStart : Number(headers["hotdesk-log-start"]))
  );
}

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
      if (!follow) throw brokeOff();
      const position = positionAfter(response, readBytes);
      response = await throughRestarts(() => daemon.send("GET", `${path}?follow=true&from=${position}`));
    }
  }
}
