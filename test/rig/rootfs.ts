// Lays out sysfs, /dev/dri and /proc in a folder, as the kernel's documentation describes them for AMD and Intel GPUs.
import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";

const MIB = 2 ** 20;

export class Rootfs {
  private minor = 128;
  private kfdNode = 1;

  constructor(readonly root: string) {
    this.write("sys/class/kfd/kfd/topology/nodes/0", {
      properties: "cpu_cores_count 16\nsimd_count 0",
      gpu_id: 0,
    });
  }

  write(folder, files) {
    for (const [name, content] of Object.entries(files)) {
      if (content === undefined) continue;
      const path = join(this.root, folder, name);
      mkdirSync(dirname(path), { recursive: true });
      writeFileSync(path, `${content}\n`);
    }
  }

  private link(path, target) {
    mkdirSync(dirname(join(this.root, path)), { recursive: true });
    symlinkSync(target, join(this.root, path));
  }

  private addCard(bus, driver, files, deviceFile) {
    const [folder, minor] = [`sys/bus/pci/devices/${bus}`, this.minor++];
    this.write(folder, { class: "0x030000", [`drm/renderD${minor}/dev`]: `226:${minor}`, ...files });
    this.link(`${folder}/driver`, `../../drivers/${driver}`);
    this.link(`sys/class/drm/renderD${minor}/device`, join(this.root, folder));
    this.write("dev/dri", { [`renderD${minor}`]: deviceFile });
    return minor;
  }

  /** `target` is KFD's `gfx_target_version`. With none, ROCm's kernel driver does not know the card. */
  addAmd(bus, { vramMib, usedMib = 0, gttMib = 32_768, target, uniqueId, mayOpen = true, files = {} }) {
    const memory = {
      mem_info_vram_total: vramMib * MIB,
      mem_info_vram_used: usedMib * MIB,
      mem_info_gtt_total: gttMib * MIB,
    };
    const attributes = { vendor: "0x1002", unique_id: uniqueId, ...memory, ...files };
    const minor = this.addCard(bus, "amdgpu", attributes, mayOpen ? "" : undefined);
    const unique = BigInt(`0x${uniqueId ?? 0}`);
    if (target)
      this.write(`sys/class/kfd/kfd/topology/nodes/${this.kfdNode++}`, {
        gpu_id: 1000 + minor,
        properties: `simd_count 96\ngfx_target_version ${target}\ndrm_render_minor ${minor}\nunique_id ${unique}`,
      });
    return { gpuId: 1000 + minor };
  }

  /** The sizes are for the stand-in ioctl, which reads them from the device file. */
  addIntel(bus, { driver = "i915", totalMib = 0, usedMib = 0, files = {} } = {}) {
    this.addCard(bus, driver, { vendor: "0x8086", ...files }, `${totalMib} ${usedMib}`);
  }

  /** Each of `fdinfos` is that of one descriptor of a render node. */
  addProcess(pid, name, ...fdinfos) {
    this.write(`proc/${pid}`, { comm: name });
    for (const [nth, fdinfo] of fdinfos.entries()) {
      this.link(`proc/${pid}/fd/${nth + 3}`, "/dev/dri/renderD128");
      const lines = Object.entries(fdinfo).map(([key, value]) => `drm-${key}:\t${value}`);
      this.write(`proc/${pid}/fdinfo`, { [nth + 3]: ["pos:\t0", ...lines].join("\n") });
    }
  }
}
