import { expect } from "chai";
import fc from "fast-check";
import { parseIni } from "../../../src/config/ini.js";
import { viewSettings } from "../../../src/config/load.js";
import { splitOption } from "../../../src/config/options.js";
import { SUPPORTED } from "./options-page.js";
import { BadValue } from "../../../src/config/problem.js";
import { parseTransportUrl } from "../../../src/config/transport-url.js";
import { load } from "./files.js";

const runs = (numRuns: number) => ({ seed: 1803919, numRuns });
const soup = (...pieces: string[]) =>
  fc.array(fc.constantFrom(...pieces), { maxLength: 12, size: "max" }).map((chosen) => chosen.join(""));
const PUNCTUATION = [..."[]=:#;\"'$\\{}%@/?,.- \t\n\r\0é", "\r\n", "\n  ", "$$", "%2F"];

describe("the configuration's parsers, on generated input", () => {
  it("read back any file, however it is spaced, quoted and ended", () => {
    const word = fc.stringMatching(/^[a-z][a-z0-9_]{0,8}$/);
    const entry = fc.record({
      section: word,
      name: word,
      text: fc.string({ unit: "grapheme" }),
      sign: fc.constantFrom("=", " = ", ":", "\t:  "),
      quote: fc.constantFrom('"', "'"),
      after: fc.constantFrom("", " \t", "\n", "\n# a = b", "\n;[c]"),
    });
    const property = fc.property(fc.array(entry), fc.constantFrom("\n", "\r\n", "\r"), (entries, end) => {
      const content = entries.map((e) => `[${e.section}]\n${e.name}${e.sign}${e.quote}${e.text}${e.quote}${e.after}`);
      const { assignments, problems } = parseIni(content.join("\n").replaceAll("\n", end), "f");
      const essence = ({ section, name, text }: Record<"section" | "name" | "text", string>) => [section, name, text];
      expect(problems).to.deep.equal([]);
      expect(assignments.map(essence)).to.deep.equal(entries.map(essence));
    });
    fc.assert(property, runs(300));
  });

  it("give settings or an error for any value of any option, and each problem is one line", () => {
    const value = soup(
      ...PUNCTUATION,
      "1",
      "true",
      "br",
      "vxlan",
      "$host",
      "__proto__",
      "192.0.2.1",
      "rabbit://",
      "tcp:",
    );
    const options = Object.keys(SUPPORTED).filter((option) => !option.endsWith("bandwidths"));
    const property = fc.property(fc.array(fc.tuple(fc.constantFrom(...options), value), { maxLength: 3 }), (pairs) => {
      const text = pairs.map(([option, value]) => `[${splitOption(option).join("]\n")} = ${value}\n`).join("");
      const { settings, problems, lines } = load(text);
      expect(settings === undefined).to.equal(problems.some(({ severity }) => severity === "error"));
      for (const line of lines) expect(line).to.match(/^(error|warning) 1\.ini:\d+: \P{Cc}+$/u);
    });
    fc.assert(property, runs(600));
  });

  it("read back any brokers, credentials and virtual host", () => {
    const text = fc.string({ unit: "grapheme", minLength: 1 });
    const host = fc.oneof(fc.domain(), fc.ipV4(), fc.constant("2001:db8::1"));
    const broker = fc.record({ host, port: fc.integer({ min: 1, max: 65535 }), username: text, password: text });
    const property = fc.property(fc.array(broker, { minLength: 1 }), text, (hosts, vhost) => {
      const escape = encodeURIComponent;
      const parts = hosts.map(({ host, port, username, password }) => {
        return `${escape(username)}:${escape(password)}@${host.includes(":") ? `[${host}]` : host}:${port}`;
      });
      expect(parseTransportUrl(`rabbit://${parts.join()}/${escape(vhost)}`)).to.deep.include({ hosts, vhost });
    });
    fc.assert(property, runs(300));
  });

  it("give brokers or BadValue for any URL", () => {
    const property = fc.property(soup(...PUNCTUATION, "h", "::1", "5672", "%ff"), (rest) => {
      try {
        expect(parseTransportUrl(`rabbit://${rest}`).hosts).to.not.be.empty;
      } catch (error) {
        if (!(error instanceof BadValue)) throw error;
      }
    });
    fc.assert(property, runs(3000));
  });

  it("never show any part of a password, however badly it is escaped or placed", () => {
    const password = soup(..."#;\"'$\\{}%@/?,: =[]", "hunter", "hunter", "hunter", "12");
    const place = fc.constantFrom(
      "transport_url = URL",
      "transport_url URL",
      "transport_url =\nURL",
      "host = a\n  transport_url = URL",
      "transport_url = URL\nhost = $transport_url",
      "[ovs]\nbridge_mappings = a:b,\n transport_url = URL",
      "[ovs]\ntransport_url = URL",
    );
    const property = fc.property(password, place, (password, place) => {
      // This would be a well-formed list of two brokers.
      fc.pre(!/,.*:./.test(password));
      const { settings, lines } = load(`[DEFAULT]\n${place.replace("URL", () => `rabbit://u:${password}@h:5672/`)}`);
      expect(JSON.stringify([lines, settings && viewSettings(settings)])).to.not.contain("hunter");
    });
    fc.assert(property, runs(1000));
  });
});
