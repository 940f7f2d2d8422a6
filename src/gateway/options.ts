export interface GatewayOptions {
  /** `off` is no keys, and leave to serve other machines without them. */
  apiKeys: string[] | "off";
  allowedHosts: string[];
  allowedOrigins: string[];
  maxBodyBytes: number;
  maxWaitingBytes: number;
  maxWaiting: number;
  keepAliveMs: number;
}
