export interface GatewayOptions {
  /** `off` is no keys, and leave to serve other machines without them. */
  apiKeys: string[] | "off";
  /** Tokens are always taken as keys. This asks for one even where there are no keys. */
  requireToken: boolean;
  allowedHosts: string[];
  allowedOrigins: string[];
  maxBodyBytes: number;
  maxWaitingBytes: number;
  maxWaiting: number;
  keepAliveMs: number;
}
