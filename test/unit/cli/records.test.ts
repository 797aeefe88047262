import { expect } from "chai";
import { instantOf } from "../../../src/cli/arguments.js";
import { redactJson, redactText } from "../../../src/cli/redact.js";

describe("--since", () => {
  const now = new Date(2030, 0, 31, 9, 0).getTime();

  it("takes an age, the last such time of day, or a date", () => {
    const texts = ["90m", "3:12", "23:00:30", "2030-01-05", "2030-01-05 03:12", "2030-01-05T03:12:00Z"];
    expect(texts.map((text) => new Date(instantOf(text, now)))).to.deep.equal([
      new Date(2030, 0, 31, 7, 30),
      new Date(2030, 0, 31, 3, 12),
      new Date(2030, 0, 30, 23, 0, 30),
      new Date(2030, 0, 5),
      new Date(2030, 0, 5, 3, 12),
      new Date(Date.UTC(2030, 0, 5, 3, 12)),
    ]);
  });

  it("refuses anything else", () => {
    for (const text of ["", "5", "24:00", "yesterday", "2030-02-30", "2030-13-01", "2030-01-05 25:00"])
      expect(() => instantOf(text, now), text).to.throw("Give a time");
  });
});

describe("a support bundle", () => {
  it("loses each password of a URL, each secret option, and a long password anywhere", () => {
    const text =
      "rabbit://u:one@a:5672,u:t%2Fo@b/ password = x {'auth_token': 'y z'} saw correct/horse, correct%2Fhorse";
    expect(redactText(text, ["correct/horse", "u"])).to.equal(
      "rabbit://u:***@a:5672,u:***@b/ password = *** {'auth_token': ***} saw ***, ***",
    );
  });

  it("loses the secrets of rows and settings, and stays JSON", () => {
    const rows = new Map([["a", { options: { psk: "x", key: "flow" }, sharedSecret: "y", note: 'password="z"' }]]);
    expect(JSON.parse(redactJson(rows, []))).to.deep.equal({
      a: { options: { psk: "***", key: "flow" }, sharedSecret: "***", note: "password=***" },
    });
  });
});
