import { userInfo } from "node:os";

export interface User {
  name: string;
  uid: number;
  gid: number;
  groups: number[];
}

export function ownUser(): User {
  const [uid, gid, groups] = [process.getuid?.() ?? 0, process.getgid?.() ?? 0, process.getgroups?.() ?? []];
  try {
    return { name: userInfo().username, uid, gid, groups };
  } catch {
    return { name: `${uid}`, uid, gid, groups }; // A container's user may have no name.
  }
}
