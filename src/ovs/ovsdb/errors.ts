import { Retryable } from "../../util/errors.js";

/** ovsdb-server is away or silent, refused a request, or sent something that makes no sense. */
export class OvsdbError extends Retryable {}

/** The peer answered a request with an error. The connection is still good. */
export class RpcRefused extends OvsdbError {}
