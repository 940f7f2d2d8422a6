import fc from "fast-check";
import { expect, test } from "vitest";
import { Sender } from "ws";
import { FrameWatcher } from "../../src/gateway/frames.js";
import { modelFieldOf } from "../../src/gateway/model-field.js";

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
      const field = modelFieldOf(Buffer.from(text(model)));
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
      return void expect(() => modelFieldOf(Buffer.from(text))).toThrow("a string");
    const { model, stream, renamed } = modelFieldOf(Buffer.from(text));
    expect([model, stream]).toEqual([whole.model, whole.stream === true]);
    expect(JSON.parse(renamed("other"))).toEqual({ ...whole, model: "other" });
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});

test("a JSON body may start with a BOM, escape its key, or repeat it", () => {
  const field = modelFieldOf(Buffer.from('\ufeff{"model":"a","mod\\u0065l":"b","stream":true}'));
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
    const field = modelFieldOf(Buffer.from(await encoded.arrayBuffer()), encoded.headers.get("content-type"));
    const renamed = await new Response(field.renamed("other"), { headers: encoded.headers }).formData();
    expect([field.model, renamed.get("model")]).toEqual(["a/é", "other"]);
    expect(new Uint8Array(await renamed.get("file").arrayBuffer())).toEqual(bytes);
  });
  await fc.assert(property, { seed: 1, numRuns: 30 });
});

test("a URL-encoded form names its model too, and JSON that is only labelled so is JSON", () => {
  const field = (text) => modelFieldOf(Buffer.from(text), "application/x-www-form-urlencoded");
  expect([field("a=1&model=org%2Fm").model, `${field("a=1&model=m").renamed("n")}`]).toEqual([
    "org/m",
    "a=1&model=n",
  ]);
  expect(field('{"model": "a=b"}').model).toBe("a=b");
});

test("a multipart form that is cut short names no model", () => {
  const body = Buffer.from('--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nch');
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
