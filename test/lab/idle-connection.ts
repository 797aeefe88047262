import { RemoteSocket } from "./sockets.js";
import { onTidy } from "./tidy.js";
import type { Source } from "./traffic.js";
import { sleep, waitFor } from "./wait.js";

/** A TCP connection that is silent until a test makes one of its ends speak. */
export class IdleConnection {
  private heard = "";
  private words = 0;
  private client!: RemoteSocket;

  private constructor(private readonly server: RemoteSocket) {}

  /** The server listens on `port` for this connection alone. */
  static async open(client: Source, server: Source & { ip: string }, port: number): Promise<IdleConnection> {
    const made = new IdleConnection(new RemoteSocket({ namespace: server.name, kind: "echo", port }));
    await made.server.opened;
    let connected = false;
    made.client = new RemoteSocket(
      { namespace: client.name, kind: "tcp", address: server.ip, port },
      { onConnected: () => (connected = true), onData: (data) => (made.heard += data.toString()) },
    );
    onTidy(() => Promise.all([made.client.close(), made.server.close()]));
    await waitFor("the connection", () => connected);
    if (!(await made.clientSpeaks())) throw new Error(`${server.name} does not answer ${client.name}`);
    // A delayed acknowledgement would end the silence.
    await sleep(300);
    return made;
  }

  /** Whether the client hears it. */
  serverSpeaks(seconds = 10): Promise<boolean> {
    return this.hears((word) => this.server.push(word), seconds);
  }

  /** Whether the client hears the echo. */
  clientSpeaks(seconds = 10): Promise<boolean> {
    return this.hears((word) => this.client.send(word), seconds);
  }

  private async hears(say: (word: string) => void, seconds: number): Promise<boolean> {
    const [word, deadline] = [`<${++this.words}>`, performance.now() + seconds * 1000];
    say(word);
    while (!this.heard.includes(word) && performance.now() < deadline) await sleep(10);
    return this.heard.includes(word);
  }
}
