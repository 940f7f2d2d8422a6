// A 1 KB chat request to an instant upstream: throughput at 32 connections, and the latency that is added at one.
import { each, interleave, judge, pick, ratios, show } from "./measure.mjs";
import { instantUpstream, nginxCommand, startContenders, wrk } from "./upstream.mjs";

export default async function measure(rig) {
  const { direct, ...proxies } = await startContenders(rig, instantUpstream);
  const upstream = `upstream engine { server ${new URL(direct.url).host}; keepalive 64; keepalive_requests 100000000; }`;
  const pass = 'proxy_pass http://engine; proxy_http_version 1.1; proxy_set_header Connection "";';
  proxies.nginx = await rig.server((port) => nginxCommand(rig, port, pass, upstream));

  const rates = pick(
    await interleave(
      each(
        proxies,
        ({ url }) =>
          () =>
            wrk(rig, url, 32, 3),
      ),
    ),
    ({ rate }) => rate,
  );
  show("Requests a second, at 32 connections", rates);
  judge("hotdesk against bare", ratios(rates.hotdesk, rates.bare), { least: 0.9 });

  // The added latency swings with whatever else the machine does, most of all at p99: repeat a run that misses.
  const { direct: floor, ...runs } = await interleave(
    each(
      { direct, ...proxies },
      ({ url }) =>
        () =>
          wrk(rig, url, 1, 2),
    ),
  );
  for (const part of ["p50", "p99"]) {
    const added = pick(runs, (run, round) => run[part] - floor[round][part]);
    show(`Microseconds added at one connection, ${part}`, added);
    judge("hotdesk against bare", ratios(added.hotdesk, added.bare), { most: 1.3 });
  }
}
