import fc from "fast-check";
import { expect, test } from "vitest";
import { Sender } from "ws";
import { Body } from "../../src/gateway/body/body.js";
import { modelFieldOf } from "../../src/gateway/body/model-field.js";
import { FrameWatcher } from "../../src/gateway/proxy/frames.js";

/** As a slow network might bring it. */
function inPieces(content, size = 7) {
  const bytes = Buffer.from(content);
  const starts = Array.from({ length: Math.ceil(bytes.length / size) }, (_, nth) => nth * size);
  return new Body(starts.map((start) => bytes.subarray(start, start + size)));
}

test("a body reads the same wherever its pieces break", () => {
  const text = (maxLength, minLength = 0) =>
    fc.string({ unit: fc.constantFrom("a", "b"), minLength, maxLength });
  const looks = fc.array(fc.tuple(text(5, 1), fc.nat(30), fc.nat(30)));
  const property = fc.property(fc.array(text(4)), looks, (pieces, all) => {
    const [body, whole] = [new Body(pieces.map((piece) => Buffer.from(piece))), pieces.join("")];
    for (const [sought, from, length] of all) {
      const end = from + length;
      expect(body.indexOf(sought, from)).toBe(whole.indexOf(sought, from));
      expect(body.indexOf(0x62, from)).toBe(whole.indexOf("b", from));
      expect(body.at(from)).toBe(whole.codePointAt(from));
      expect(body.toString("utf8", from, end)).toBe(whole.slice(from, end));
      expect(`${body.spliced([from, end], "X")}`).toBe(`${whole.slice(0, from)}X${whole.slice(end)}`);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});

test("a prompt is sent in one write, and an upload in its pieces", async () => {
  const [prompt, upload] = [1, 9].map((mib) => Buffer.alloc(mib * 2 ** 20, "abcdefg"));
  expect(prompt.equals(inPieces(prompt, 2 ** 16).toSend())).toBe(true);
  const pieces = [];
  for await (const piece of inPieces(upload, 2 ** 16).toSend()) pieces.push(piece);
  expect([pieces.length, upload.equals(Buffer.concat(pieces))]).toEqual([144, true]);
});

test("renaming the model in any JSON body changes that one value", () => {
  const key = fc.constantFrom("model", "a", 'mo"del', "\\", "é");
  const tricky = fc.oneof(fc.jsonValue(), fc.dictionary(key, key), fc.constant(['"model":', "model"]));
  const property = fc.property(
    fc.dictionary(key, tricky),
    fc.string(),
    fc.string(),
    fc.nat(2),
    (rest, model, other, indent) => {
      const text = (name) => JSON.stringify({ ...rest, model: name }, null, indent);
      const field = modelFieldOf(inPieces(text(model)));
      expect([field.model, field.renamed(other).toString()]).toEqual([model, text(other)]);
    },
  );
  fc.assert(property, { seed: 1 });
});

test("a long body, which is only skimmed, gives what parsing it would", () => {
  const key = fc.constantFrom("model", "stream", 'a"model', "\\", "é", '"model":"x"', "}", "[");
  const value = fc.oneof(key, fc.boolean(), fc.dictionary(key, fc.oneof(key, fc.boolean())), fc.array(key));
  const members = fc.array(fc.tuple(key, value), { maxLength: 5 });
  const long = ["text", 'He said "model": {\n'.repeat(1000)];
  const property = fc.property(members, members, fc.constantFrom("", " \n"), (before, after, space) => {
    const pairs = [["model", "first"], ...before, long, ...after].map((pair) =>
      pair.map((one) => JSON.stringify(one)),
    );
    const text = `{${pairs.map((pair) => pair.join(`${space}:${space}`)).join(",")}}`;
    const whole = JSON.parse(text);
    if (typeof whole.model !== "string")
      return void expect(() => modelFieldOf(inPieces(text, 1001))).toThrow("a string");
    const { model, stream, renamed } = modelFieldOf(inPieces(text, 1001));
    expect([model, stream]).toEqual([whole.model, whole.stream === true]);
    expect(JSON.parse(renamed("other"))).toEqual({ ...whole, model: "other" });
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});

test("a JSON body may start with a BOM, escape its key, or repeat it", () => {
  const field = modelFieldOf(inPieces('\ufeff{"model":"a","mod\\u0065l":"b","stream":true}'));
  expect([field.model, field.stream, field.renamed("c").toString()]).toEqual([
    "b",
    true,
    '\ufeff{"model":"a","mod\\u0065l":"c","stream":true}',
  ]);
});

test("a multipart form's model is found among any fields, and can be renamed", async () => {
  const property = fc.asyncProperty(fc.uint8Array(), fc.boolean(), async (bytes, modelFirst) => {
    const form = new FormData();
    const fields = [
      ["model", "a/é"],
      ["file", new File([bytes], "model")],
      ["prompt", 'name="model"'],
      ["empty", ""],
    ];
    for (const field of modelFirst ? fields : fields.toReversed()) form.append(...field);
    const encoded = new Response(form);
    const field = modelFieldOf(inPieces(await encoded.arrayBuffer()), encoded.headers.get("content-type"));
    const renamed = await new Response(field.renamed("other").slice(), {
      headers: encoded.headers,
    }).formData();
    expect([field.model, renamed.get("model")]).toEqual(["a/é", "other"]);
    expect(new Uint8Array(await renamed.get("file").arrayBuffer())).toEqual(bytes);
  });
  await fc.assert(property, { seed: 1, numRuns: 30 });
});

test("a URL-encoded form names its model too, and JSON that is only labelled so is JSON", () => {
  const field = (text) => modelFieldOf(inPieces(text), "application/x-www-form-urlencoded");
  expect([field("a=1&model=org%2Fm").model, `${field("a=1&model=m").renamed("n")}`]).toEqual([
    "org/m",
    "a=1&model=n",
  ]);
  expect(field('{"model": "a=b"}').model).toBe("a=b");
});

test("a multipart form that is cut short names no model", () => {
  const body = inPieces('--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nch');
  expect(modelFieldOf(body, 'multipart/form-data; boundary="b"').model).toBeUndefined();
});

test("WebSocket messages are told from pings, wherever the chunks break", () => {
  const frame = fc.record({
    ping: fc.boolean(),
    size: fc.constantFrom(0, 5, 125, 126, 70_000),
    mask: fc.boolean(),
    cut: fc.nat(12),
  });
  const property = fc.property(fc.array(frame), (frames) => {
    const watcher = new FrameWatcher();
    for (const { ping, size, mask, cut } of frames) {
      const bytes = Buffer.concat(
        Sender.frame(Buffer.alloc(ping ? size % 126 : size, 0x81), { fin: true, opcode: ping ? 9 : 2, mask }),
      );
      const found = [bytes.subarray(0, cut), bytes.subarray(cut)].map((chunk) => watcher.hasMessage(chunk));
      expect(found.includes(true)).toBe(!ping);
    }
  });
  fc.assert(property, { seed: 1 });
});
