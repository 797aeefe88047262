/** The control plane as today's deployers set it up: three brokers, quorum queues, streams and the queue manager. */
import { growCluster, type SecureBroker } from "./broker-cluster.js";
import { cloud } from "./cloud.js";
import { AFTER_ZED, enterRelease, onTidy, RELEASE } from "./index.js";

const STRICTEST = {
  rabbit_quorum_queue: true,
  rabbit_transient_quorum_queue: true,
  rabbit_stream_fanout: true,
  rabbit_qos_prefetch_count: 1,
  use_queue_manager: true,
};

/** The server stays on the first node. Returns the other two, so that only an agent has to fail over. */
export async function startClusteredCloud(): Promise<SecureBroker[]> {
  await Promise.all([cloud.server.kill(), cloud.broker.wipe()]);
  cloud.messaging = STRICTEST;
  cloud.server.config = { oslo_messaging_rabbit: STRICTEST };
  cloud.server.release = AFTER_ZED;
  onTidy(() => Promise.all([cloud.server.kill(), cloud.reset()]));
  const migrate = async () => {
    await cloud.database.start();
    if (RELEASE !== AFTER_ZED) await cloud.database.migrate(await enterRelease(AFTER_ZED));
  };
  // Only once the cluster is whole do new queues get a replica on every node.
  const [nodes] = await Promise.all([cloud.broker.start().then(() => growCluster(cloud.broker)), migrate()]);
  await cloud.server.start();
  return nodes;
}
