/** Jupyter as a session's server. */
import { randomBytes } from "node:crypto";
import { findProgram } from "../system/programs.js";

export interface Notebook {
  origin: string;
  token: string;
}

export const newNotebook = (port: number): Notebook => ({
  origin: `http://127.0.0.1:${port}`,
  token: randomBytes(24).toString("hex"),
});

export const linkTo = ({ origin, token }: Notebook): string => `${origin}/?token=${token}`;

export const JUPYTER_PROGRAMS = ["jupyter-lab", "jupyter-server"];

const flagsOf = ({ origin }: Notebook, host: string): string[] => [
  `--ip=${host}`,
  `--port=${new URL(origin).port}`,
  "--no-browser",
  "--ServerApp.port_retries=0",
];

/** Runs JupyterLab where it is installed, and else the bare server, which editors can connect to. */
export function jupyterCommand(notebook: Notebook, path: string | undefined, args: string[]) {
  const program = findProgram("jupyter-lab", path) ? "jupyter-lab" : "jupyter-server";
  const asRoot = process.getuid?.() === 0 ? ["--allow-root"] : [];
  const argv = [program, ...flagsOf(notebook, "127.0.0.1"), ...asRoot, ...args];
  return { argv, env: { JUPYTER_TOKEN: notebook.token } };
}

/** In an image, or on another user's PATH, only a shell there can tell whether JupyterLab is installed. */
export function jupyterElsewhere(notebook: Notebook, host: string, args: string[]) {
  const either = ["sh", "-c", 'exec "$(command -v jupyter-lab || echo jupyter-server)" "$@"', "jupyter"];
  const argv = [...either, ...flagsOf(notebook, host), "--allow-root", ...args];
  return { argv, env: { JUPYTER_TOKEN: notebook.token } };
}
