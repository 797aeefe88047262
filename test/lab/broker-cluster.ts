/** RabbitMQ as production runs it: with TLS, and in a cluster. */
import { writeFileSync } from "node:fs";
import { Broker } from "./broker.js";
import { CONTROLLER, scratch } from "./place.js";
import { sh } from "./run.js";
import { onTidy } from "./tidy.js";
import { listening } from "./wait.js";

export interface Certificates {
  ca: string;
  /** Valid for the controller's address, and for no name. */
  broker: { cert: string; key: string };
  /** Its common name is guest. */
  client: { cert: string; key: string };
  /** Self-signed, so it also serves as the wrong CA. */
  stranger: { cert: string; key: string };
}

let issued: Promise<Certificates> | undefined;

export function certificates(): Promise<Certificates> {
  return (issued ??= issue());
}

async function issue(): Promise<Certificates> {
  const dir = scratch("broker-certificates");
  await sh(`
      cd ${dir}
      new() {
        name=$1; shift
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout $name.key -out $name.pem "$@"
      }
      signed="-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
      new ca -subj /CN=lab
      new stranger -subj /CN=stranger
      new broker -subj /CN=broker $signed -addext subjectAltName=IP:${CONTROLLER}
      new client -subj /CN=guest $signed`);
  const pair = (name: string) => ({ cert: `${dir}/${name}.pem`, key: `${dir}/${name}.key` });
  return { ca: `${dir}/ca.pem`, broker: pair("broker"), client: pair("client"), stranger: pair("stranger") };
}

/** A node with a second port for TLS, which demands a client certificate and takes it as a login too. */
export class SecureBroker extends Broker {
  readonly tlsPort: number;

  private constructor(name: string, port: number, config: string) {
    super({ name, port, config });
    this.tlsPort = port + 1;
    writeFileSync(this.service.env.RABBITMQ_ENABLED_PLUGINS_FILE!, "[rabbitmq_auth_mechanism_ssl].\n");
    onTidy(() => this.wipe());
  }

  static async launch(name: string, port: number, config = ""): Promise<SecureBroker> {
    const { ca, broker } = await certificates();
    const tls = [
      `listeners.ssl.1 = ${CONTROLLER}:${port + 1}`,
      `listeners.ssl.2 = 127.0.0.1:${port + 1}`,
      `ssl_options.cacertfile = ${ca}`,
      `ssl_options.certfile = ${broker.cert}`,
      `ssl_options.keyfile = ${broker.key}`,
      "ssl_options.verify = verify_peer",
      "ssl_options.fail_if_no_peer_cert = true",
      "ssl_cert_login_from = common_name",
      ...["PLAIN", "AMQPLAIN", "EXTERNAL"].map((method, index) => `auth_mechanisms.${index + 1} = ${method}`),
    ];
    const node = new SecureBroker(name, port, [...tls, config].join("\n"));
    await node.start();
    for (const address of [CONTROLLER, "127.0.0.1"]) {
      await node.service.until("its TLS port", () => listening(address, node.tlsPort));
    }
    return node;
  }
}

/** Makes a running broker one of three, so that replicated queues outlive any one node. Returns the other two. */
export async function growCluster(seed: Broker): Promise<SecureBroker[]> {
  // It would wait for its peers at its next start.
  onTidy(() => seed.wipe());
  const join = (name: string, port: number) => {
    const peers = [seed.node, `${name}@localhost`].map(
      (node, n) => `cluster_formation.classic_config.nodes.${n} = ${node}`,
    );
    return SecureBroker.launch(
      name,
      port,
      ["cluster_formation.peer_discovery_backend = classic_config", ...peers].join("\n"),
    );
  };
  const others = await Promise.all([join("second", 5682), join("third", 5692)]);
  const running = await seed.ctl("eval", "length(rabbit_nodes:all_running()).");
  if (running !== "3") throw new Error(`The cluster has ${running} nodes`);
  return others;
}
