/** Where one of the driver's libraries is looked for: on the loader's search path, and then where WSL and NixOS keep it. */
export const placesOf = (library: string): string[] => [
  library,
  `/usr/lib/wsl/lib/${library}`,
  `/run/opengl-driver/lib/${library}`,
];
