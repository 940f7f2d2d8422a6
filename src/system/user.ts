import { userInfo } from "node:os";
import { tryGet } from "./try.js";

export interface User {
  name: string;
  uid: number;
  gid: number;
  groups: number[];
}

export function ownUser(): User {
  const [uid, gid, groups] = [process.getuid?.() ?? 0, process.getgid?.() ?? 0, process.getgroups?.() ?? []];
  // A container's user may have no name.
  return { name: tryGet(() => userInfo().username) ?? `${uid}`, uid, gid, groups };
}
