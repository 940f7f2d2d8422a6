// undici has types only for its index. These are the two files that http-pool.ts imports.

declare module "undici/lib/dispatcher/pool.js" {
  export { Pool as default } from "undici";
}

declare module "undici/lib/api/api-request.js" {
  import type { Pool } from "undici";

  const request: Pool["request"];
  export default request;
}
