import { existsSync, mkdtempSync, renameSync, rmSync } from "node:fs";
import { Daemon } from "./daemon.js";
import { writeIni } from "./ini.js";
import { CACHE, RELEASE, scratch } from "./place.js";
import { run, sh } from "./run.js";
import { Service } from "./service.js";
import { listening, waitFor } from "./wait.js";

const PREPARED = `${CACHE}/${RELEASE}.database`;
const DEADLOCK = /^ERROR 1213 /m;
const SMALL = ["--innodb-log-file-size=16M", "--innodb-file-per-table=0", "--innodb-use-native-aio=0"];

/** MariaDB with Neutron's schema, in memory. Migrating is slow, so the empty database is kept between labs. */
export class Database extends Daemon {
  readonly url = "mysql+pymysql://root@127.0.0.1/neutron";
  private readonly dir = scratch("database");
  private readonly data = `${this.dir}/data`;
  private readonly options = ["--no-defaults", "--user=root", `--datadir=${this.data}`, ...SMALL];
  readonly service = new Service("database", [
    "mariadbd",
    ...this.options,
    `--socket=${this.dir}/socket`,
    "--bind-address=127.0.0.1",
    "--skip-grant-tables",
    "--skip-name-resolve",
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-doublewrite=0",
  ]);

  async start(): Promise<void> {
    if (!existsSync(this.data)) {
      if (existsSync(PREPARED)) await run(["cp", "-a", PREPARED, this.data]);
      else await this.prepare();
    }
    await this.serve();
  }

  /** Kills it. The next start has this release's empty schema again. */
  async wipe(): Promise<void> {
    await this.kill();
    rmSync(this.data, { recursive: true, force: true });
  }

  /** Rows as lines, with tabs between the columns. */
  sql(statements: string, database = "neutron"): Promise<string> {
    return run(["mariadb", "--no-defaults", "-S", `${this.dir}/socket`, "-NBe", statements, database]);
  }

  /** Brings the schema up to date. `enter` runs it in another release's root. */
  async migrate(enter: readonly string[] = []): Promise<void> {
    writeIni(`${this.dir}/migrate.conf`, { database: { connection: this.url } });
    await run([...enter, "neutron-db-manage", "--config-file", `${this.dir}/migrate.conf`, "upgrade", "heads"]);
  }

  /** Forgets every object, agent and tunnel endpoint, under a running server. The API would take minutes. */
  async empty(): Promise<void> {
    const statements = (await this.sql("show tables")).split("\n").map((table) => {
      if (table === "alembic_version" || table === "securitygroupdefaultrules") return "";
      if (/^ml2_(?!flat).*_allocations$/.test(table)) return `update ${table} set allocated = 0 where allocated;`;
      const spared = table === "standardattributes" ? "where resource_type != 'securitygroupdefaultrules'" : "";
      return `delete from \`${table}\` ${spared};`;
    });
    await this.write(`set foreign_key_checks = 0; ${statements.join("")}`);
  }

  /** Statements that can be repeated. The server writes too, and MariaDB may end a deadlock by failing ours. */
  async write(statements: string): Promise<void> {
    const written = (): Promise<boolean> =>
      this.sql(statements).then(
        () => true,
        (error: Error) => (DEADLOCK.test(error.message) ? false : Promise.reject(error)),
      );
    await waitFor("a write that meets no deadlock", written);
  }

  private async serve(): Promise<void> {
    if (!this.service.running) this.service.start();
    await this.service.until("its port", () => listening("127.0.0.1", 3306));
    await this.service.waitLog(/ready for connections/);
  }

  private async prepare(): Promise<void> {
    await run(["mariadb-install-db", ...this.options, "--skip-test-db"]);
    await this.serve();
    await this.sql("create database neutron character set utf8", "mysql");
    await this.migrate();
    await this.stop();
    const copy = mkdtempSync(`${PREPARED}-`);
    await sh(`cp -a ${this.data}/. ${copy}`);
    try {
      renameSync(copy, PREPARED);
    } catch (error) {
      rmSync(copy, { recursive: true });
      if (!existsSync(PREPARED)) throw error; // Otherwise another lab was quicker.
    }
  }
}
