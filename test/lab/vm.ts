/** Debian's kernel under QEMU's software emulation, on the lab's root. It is slow, so as little as possible runs there. */
import { existsSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { connect, createServer, type Socket } from "node:net";
import { text } from "node:stream/consumers";
import { layFabrics } from "./fabric.js";
import { CACHE, RELEASE, scratch } from "./place.js";
import { type Outcome, sh } from "./run.js";
import { Service } from "./service.js";
import { onTidy } from "./tidy.js";

const ROOT = `${CACHE}/${RELEASE}`;
/** On the management network, above those of the switches. So a lab has one virtual machine at a time. */
const ADDRESS = "192.0.2.254";
const SERVER_PORT = 22000;
/** As many as the PCI bus has room for. */
const NICS = 28;

/** A NIC of the virtual machine. What it sends comes out of a tap device on the controller. */
export interface Nic {
  inside: string;
  tap: string;
}

async function makeInitramfs(version: string): Promise<string> {
  const folder = scratch("vm/initramfs");
  await sh(`
    cd ${folder}
    mkdir -p bin modules
    cp /bin/busybox bin/
    cp ${import.meta.dirname}/vm-boot.sh init
    cp ${import.meta.dirname}/vm-server.py .
    n=10
    for module in $(modprobe -S ${version} -a --show-depends virtio_pci virtio_net 9pnet_virtio 9p overlay |
      awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
      n=$((n + 1))
      case $module in *.xz) busybox xzcat $module ;; *) cat $module ;; esac >modules/$n.ko
    done
    find . | busybox cpio -o -H newc >../initramfs.cpio`);
  return `${folder}.cpio`;
}

/** No offloads, since the userspace datapath of other hosts fills in no checksums. A slow wire holds the NIC back. */
function nicArguments({ tap }: Nic, index: number): string[] {
  const mac = `02:00:00:00:fe:${index.toString(16).padStart(2, "0")}`;
  return [
    ...["-netdev", `tap,id=${tap},ifname=${tap},script=no,downscript=no,vnet_hdr=off,sndbuf=65536`],
    ...["-device", `virtio-net-pci,netdev=${tap},mac=${mac},romfile=,ctrl_vlan=off`],
  ];
}

export class Vm {
  /** Its log is the console. */
  readonly qemu = new Service("vm", []);
  private readonly spare = Array.from({ length: NICS }, (_, n): Nic => ({ inside: `eth${n}`, tap: `vm${n}` }));

  /** Returns once it takes commands. */
  async boot(): Promise<void> {
    if (!existsSync("/boot/lab-kernel")) throw new Error(`The root has no kernel yet: tools/lab-kernel ${RELEASE}`);
    const version = readFileSync("/boot/lab-kernel", "utf8").trim();
    await layFabrics();
    // A packet waits in its tap for as long as the emulator is kept from running.
    await sh(this.spare.map(({ tap }) => `ip tuntap add ${tap} mode tap; ip link set ${tap} txqlen 10000`).join("\n"));
    const options = `console=ttyS0 loglevel=5 panic=-1 mitigations=off ipv6.disable_ipv6=1 lab_address=${ADDRESS}`;
    this.qemu.command = [
      ...["nice", "-n", "-10", "qemu-system-x86_64", "-accel", "tcg", "-m", "1024", "-nodefaults", "-no-reboot"],
      ...["-display", "none", "-serial", "stdio", "-append", options],
      ...["-kernel", `/boot/vmlinuz-${version}`, "-initrd", await makeInitramfs(version)],
      ...["-virtfs", `local,path=${ROOT},mount_tag=root,security_model=none,readonly=on`],
      ...this.spare.flatMap(nicArguments),
    ];
    await sh(`ip link set ${this.takeNic().tap} mtu 1600 master management up`);
    onTidy(async () => {
      await this.qemu.kill();
      await sh(`for n in $(seq 0 ${NICS}); do [ ! -e /sys/class/net/vm$n ] || ip link delete vm$n; done`);
    });
    // Where the kernel shares the processor out by session, `nice` counts only within one.
    const session = `/proc/${this.qemu.start().pid}/autogroup`;
    if (existsSync(session)) writeFileSync(session, "-10");
    await this.qemu.waitLog(/The virtual machine is ready/, { seconds: 180 });
  }

  /** One that is not in use yet. They come in the order of their names, from eth1. */
  takeNic(): Nic {
    const nic = this.spare.shift();
    if (!nic) throw new Error(`The virtual machine has only ${NICS} NICs`);
    return nic;
  }

  /** Runs a shell script there, which must succeed, and returns its output. */
  async sh(script: string): Promise<string> {
    const { exitCode, stdout, stderr } = JSON.parse(await text(this.dial({ script }))) as Outcome;
    if (exitCode === 0) return stdout;
    throw new Error(
      `${script.trim()} exited with ${exitCode} in the virtual machine: ${(stderr || stdout).slice(-1500)}`,
    );
  }

  /** Returns a folder for PATH, whose programs run there. */
  offer(programs: readonly string[]): string {
    const folder = scratch("vm/programs");
    writeFileSync(`${folder}/address`, `${ADDRESS} ${SERVER_PORT}`);
    for (const name of programs) symlinkSync(`${import.meta.dirname}/vm-command.py`, `${folder}/${name}`);
    return folder;
  }

  /** Makes a Unix socket here that leads to the one there whose path matches `pattern`. */
  relay(path: string, pattern: string): void {
    const server = createServer((near) => {
      const far = this.dial({ socket: pattern });
      near.on("error", () => far.destroy()).pipe(far);
      far.on("error", () => near.destroy()).pipe(near);
    }).listen(path);
    onTidy(() => void server.close());
  }

  private dial(order: object): Socket {
    const socket = connect({ host: ADDRESS, port: SERVER_PORT, noDelay: true });
    socket.write(`${JSON.stringify(order)}\n`);
    return socket;
  }
}
