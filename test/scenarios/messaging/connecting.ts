import { expect } from "chai";
import type { BrokerHost, MessagingSettings } from "../../../src/config/settings.js";
import { BrokerError, NoServer } from "../../../src/messaging/session.js";
import { certificates } from "../../lab/broker-cluster.js";
import * as lab from "../../lab/index.js";
import { failureOf, type Rig, type Vhost } from "./rig.js";

type Changes = Partial<MessagingSettings>;

export function describeConnecting(rig: Rig): void {
  describe("connecting", () => {
    lab.useLab();
    let vhost: Vhost, plain: BrokerHost, secure: BrokerHost, stranger: { cert: string; key: string };
    let tls: NonNullable<MessagingSettings["tls"]>;

    before(async () => {
      vhost = rig.vhost();
      plain = vhost.settings().hosts[0]!;
      secure = { ...plain, port: rig.broker.tlsPort };
      const files = await certificates();
      stranger = files.stranger;
      tls = { caFile: files.ca, certFile: files.client.cert, keyFile: files.client.key, checkHostName: true };
    });

    const overTls = (changes = {}, host = {}): Changes => ({
      hosts: [{ ...secure, ...host }],
      tls: { ...tls, ...changes },
    });

    const right: Record<string, () => Changes> = {
      AMQPLAIN: () => ({ loginMethod: "AMQPLAIN" }),
      PLAIN: () => ({ loginMethod: "PLAIN" }),
      "TLS and a password": () => overTls(),
      "TLS and only a certificate": () => ({ ...overTls({}, { password: "" }), loginMethod: "EXTERNAL" }),
      "another host name, if the check is off": () => overTls({ checkHostName: false }, { host: "127.0.0.1" }),
    };
    for (const [title, changes] of Object.entries(right)) {
      it(`works with ${title}`, async () => {
        await failureOf((await vhost.open(changes())).ask("repeat"), NoServer);
      });
    }

    for (const variable of ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"]) {
      it(`works without ssl_ca_file if the CA is in the store that ${variable} names`, async () => {
        const { env } = process;
        process.env = { ...env, [variable]: tls.caFile };
        const opening = vhost.open(overTls({ caFile: undefined })).finally(() => (process.env = env));
        await failureOf((await opening).ask("repeat"), NoServer);
      });
    }

    const wrong: [string, string, RegExp, () => Changes][] = [
      ["a closed port", "unreachable", /:1 is unreachable \(ECONNREFUSED/, () => ({ hosts: [{ ...plain, port: 1 }] })],
      ["a wrong password", "login", /user name or password/, () => ({ hosts: [{ ...plain, password: "s3cret" }] })],
      ["a wrong vhost", "vhost", /vhost "nowhere"/, () => ({ vhost: "nowhere" })],
      ["a wrong CA", "tls", /ssl_ca_file/, () => overTls({ caFile: stranger.cert })],
      ["no CA", "tls", /ssl_ca_file/, () => overTls({ caFile: undefined })],
      ["a missing file", "tls", /cannot read ssl_key_file/, () => overTls({ keyFile: "/run/lab/none" })],
      ["a wrong host name", "tls", /another host name/, () => overTls({}, { host: "127.0.0.1" })],
      ["another certificate's key", "tls", /ssl_key_file/, () => overTls({ keyFile: stranger.key })],
      ["no certificate", "tls", /ssl_cert_file/, () => overTls({ certFile: undefined, keyFile: undefined })],
      [
        "a foreign certificate",
        "tls",
        /ssl_cert_file/,
        () => overTls({ certFile: stranger.cert, keyFile: stranger.key }),
      ],
      ["TLS to a plain port", "tls", /does not speak TLS/, () => overTls({}, plain)],
      ["no TLS to a TLS port", "unreachable", /check ssl and the port/, () => ({ hosts: [secure] })],
    ];
    for (const [title, kind, mend, changes] of wrong) {
      it(`says what to mend for ${title}`, async () => {
        const error = await failureOf(vhost.open(changes()), BrokerError);
        expect(error.message)
          .to.match(mend)
          .and.not.match(/\n|s3cret/);
        expect(error.kind).to.equal(kind);
      });
    }

    it("passes over hosts that refuse or hang", async () => {
      const hanging = await lab.AmqpProxy.start(rig.broker);
      hanging.freeze();
      const hosts = [{ ...plain, port: 1 }, { ...plain, port: hanging.port }, { ...plain, password: "old" }, plain];
      const sessions = await Promise.all(Array.from({ length: 8 }, () => vhost.open({ hosts })));
      for (const { broker } of sessions) expect(broker).to.equal(`${plain.host}:${plain.port}`);
    });

    it("gives up when told to", async () => {
      const hanging = await lab.AmqpProxy.start(rig.broker);
      hanging.freeze();
      const opening = vhost.open({ hosts: [{ ...plain, port: hanging.port }] }, { signal: AbortSignal.timeout(100) });
      expect((await failureOf(opening, BrokerError)).message).to.include("given up");
    });
  });
}
