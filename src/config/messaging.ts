import { hostname } from "node:os";
import type { OptionName, ValueOf } from "./options.js";
import type { MessagingSettings } from "./settings.js";
import { resolveTls } from "./tls.js";
import { isKnown } from "./unread.js";
import type { Values } from "./values.js";

const RABBIT = "[oslo_messaging_rabbit]";
type NameIn<Option> = Option extends `${typeof RABBIT} ${infer Name}` ? Name : never;

export function resolveMessaging(values: Values): MessagingSettings {
  const rabbit = <Name extends NameIn<OptionName>>(name: Name): ValueOf<`${typeof RABBIT} ${Name}`> =>
    values.get(`${RABBIT} ${name}`);
  const { hosts, vhost, query } = values.get("[DEFAULT] transport_url");
  const responseTimeoutSeconds = values.get("[DEFAULT] rpc_response_timeout");

  if ([...query.keys()].some((name) => !isKnown(`${RABBIT} ${name}`))) {
    values.refuse("[DEFAULT] transport_url", "its query has an unknown key", `Use only the options of ${RABBIT}`);
  }
  if (rabbit("rabbit_ha_queues") && (rabbit("rabbit_quorum_queue") || rabbit("rabbit_transient_quorum_queue"))) {
    values.refuse(
      `${RABBIT} rabbit_ha_queues`,
      "a quorum queue cannot be mirrored",
      "Turn off one of the two, as on the server",
    );
  }
  if (
    rabbit("rabbit_stream_fanout") &&
    !(rabbit("rabbit_transient_quorum_queue") && rabbit("rabbit_qos_prefetch_count") > 0)
  ) {
    values.refuse(
      `${RABBIT} rabbit_stream_fanout`,
      "streams need durable exchanges and a prefetch limit",
      "Set rabbit_transient_quorum_queue = true and rabbit_qos_prefetch_count = 1 or more, as on the server",
    );
  }

  return {
    hosts,
    vhost,
    exchange: values.get("[DEFAULT] control_exchange"),
    tls: rabbit("ssl")
      ? {
          ...resolveTls(values, `${RABBIT} ssl_ca_file`, `${RABBIT} ssl_cert_file`, `${RABBIT} ssl_key_file`),
          checkHostName: rabbit("ssl_enforce_hostname_verification"),
        }
      : undefined,
    loginMethod: rabbit("rabbit_login_method"),
    heartbeatSeconds: rabbit("heartbeat_timeout_threshold"),
    responseTimeoutSeconds,
    maxResponseTimeoutSeconds: Math.max(responseTimeoutSeconds, values.get("[DEFAULT] rpc_response_max_timeout")),
    durableQueues: rabbit("amqp_durable_queues"),
    autoDelete: rabbit("amqp_auto_delete"),
    haQueues: rabbit("rabbit_ha_queues"),
    quorumQueues: rabbit("rabbit_quorum_queue"),
    quorumLimits: {
      deliveries: rabbit("rabbit_quorum_delivery_limit"),
      length: rabbit("rabbit_quorum_max_memory_length"),
      bytes: rabbit("rabbit_quorum_max_memory_bytes"),
    },
    transientQuorumQueues: rabbit("rabbit_transient_quorum_queue"),
    transientQueueTtlSeconds: rabbit("rabbit_transient_queues_ttl"),
    streamFanout: rabbit("rabbit_stream_fanout"),
    queueManager: rabbit("use_queue_manager")
      ? { hostname: rabbit("hostname") ?? hostname(), processname: rabbit("processname") }
      : undefined,
    prefetch: rabbit("rabbit_qos_prefetch_count"),
    answersPing: values.get("[DEFAULT] rpc_ping_enabled"),
  };
}
