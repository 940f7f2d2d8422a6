// undici has types only for its index. These are the files that http-pool.ts imports.

declare module "undici/lib/dispatcher/client.js" {
  export { Client as default } from "undici";
}

declare module "undici/lib/core/connect.js" {
  export { buildConnector as default } from "undici";
}

declare module "undici/lib/api/api-request.js" {
  import type { Dispatcher } from "undici";

  export default function request(
    this: { dispatch(options: Dispatcher.DispatchOptions, handler: Dispatcher.DispatchHandler): void },
    options: Dispatcher.RequestOptions,
  ): Promise<Dispatcher.ResponseData>;
}
