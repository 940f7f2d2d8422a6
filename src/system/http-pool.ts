/**
 * undici's `Pool`, without the package's index. That also loads `fetch`, WebSockets, caches and mocks, which slow the daemon's
 * start and stay in its memory. The build bundles these two files, so a user's own version of undici cannot move them.
 */
import type { Pool as UndiciPool } from "undici";
import request from "undici/lib/api/api-request.js";
import BarePool from "undici/lib/dispatcher/pool.js";

BarePool.prototype.request = request;

export const Pool = BarePool;
export type Pool = UndiciPool;
