// Stands for Nova's metadata API. It reads headers as a WSGI server does, and checks the signature.
import { createHmac } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import { createServer as createTlsServer, type ServerOptions } from "node:https";
import type { AddressInfo } from "node:net";
import * as lab from "../../lab/index.js";

export const SECRET = "a-secret-that-nothing-prints";

export const signatureOf = (instanceId: string) => createHmac("sha256", SECRET).update(instanceId).digest("hex");

export class Nova {
  /** The headers of each request, under their WSGI names. */
  readonly requests: Record<string, string>[] = [];
  /** Requests for /held wait here. Calling one answers it. */
  readonly held: (() => void)[] = [];
  private readonly server: Server;

  private constructor(tls?: ServerOptions) {
    const handle = (request: IncomingMessage, response: ServerResponse) => this.handle(request, response);
    this.server = tls ? createTlsServer(tls, handle) : createServer(handle);
  }

  static async start(tls?: ServerOptions): Promise<Nova> {
    const nova = new Nova(tls);
    await once(nova.server.listen(0, lab.CONTROLLER), "listening");
    lab.onTidy(() => nova.server.close().closeAllConnections());
    return nova;
  }

  get options() {
    const { port } = this.server.address() as AddressInfo;
    return { nova_metadata_host: lab.CONTROLLER, nova_metadata_port: port, metadata_proxy_shared_secret: SECRET };
  }

  private handle({ rawHeaders, url }: IncomingMessage, response: ServerResponse): void {
    const headers: Record<string, string> = {};
    for (let i = 0; i < rawHeaders.length; i += 2) {
      const name = rawHeaders[i]!.toUpperCase().replaceAll("-", "_");
      headers[name] = [headers[name] ?? [], rawHeaders[i + 1]].flat().join();
    }
    this.requests.push(headers);
    const { X_INSTANCE_ID: instance = "", X_TENANT_ID: project, X_INSTANCE_ID_SIGNATURE: signature } = headers;
    response.statusCode = signature === signatureOf(instance) ? 200 : 403;
    const answer = () => void response.end(`${instance} of ${project}`);
    if (url === "/held") this.held.push(answer);
    else answer();
  }
}
