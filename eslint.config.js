import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import tseslint from "typescript-eslint";

/** Imports run one way: each folder of src/ may use only the folders listed for it. */
const layers = {
  util: [],
  tasks: ["util"],
  control: ["util"],
  model: ["util"],
  config: ["util", "model"],
  messaging: ["util", "config"],
  neutron: ["util", "model", "config", "messaging"],
  ovs: ["util", "model", "config"],
  pipeline: ["util", "model", "config", "ovs"],
  ports: ["util", "tasks", "model", "neutron", "pipeline"],
  dataplane: ["util", "model", "config", "ovs", "pipeline", "ports"],
};
layers["saved-state"] = ["util", "model", "config", "neutron", "ovs", "pipeline", "ports", "dataplane"];
layers.agent = Object.keys(layers);
layers.features = Object.keys(layers);
layers.diagnostics = ["util", "control", "model", "neutron", "ovs", "pipeline", "ports", "dataplane", "agent"];
layers.service = ["util", "control", "config", "agent"];
layers.cli = Object.keys(layers);
const folders = Object.keys(layers);
const pure = ["model", "pipeline"];

/** What a folder may not use of the folders that it may import from. */
const hidden = {
  features: [
    { regex: "^\\.\\./[\\w-]+(/|\\.js$)", message: "A feature uses no other feature." },
    {
      regex: "/agent/(?!(feature|server-tasks|tracer)\\.js$)",
      message: "A feature gets what it needs from its Context.",
    },
    { regex: "/dataplane/", allowTypeImports: true, message: "A feature describes, and the dataplane writes." },
  ],
  diagnostics: [{ regex: "/agent/agent\\.js$", message: "Diagnostics read a snapshot of the agent." }],
  service: [{ regex: "/agent/agent\\.js$", message: "The service reads a snapshot of the agent." }],
  cli: [{ regex: "/features/(?!index\\.js$)", message: "Only features/index.ts imports a feature." }],
};

/** These read the wall clock, for time stamps alone. */
const stamping = [
  "src/util/clock.ts",
  "src/cli/render/status.ts",
  "src/neutron/report-clock.ts",
  "src/diagnostics/status.ts",
];
const wallClock = [
  "MemberExpression[object.name='Date'][property.name='now']",
  "NewExpression[callee.name='Date'][arguments.length=0]",
  "CallExpression[callee.name='Date']",
  "MemberExpression[property.name='timeOrigin']",
].map((selector) => ({
  selector,
  message: "The wall clock can be stepped. Time intervals by performance.now(), and take stamps from util/clock.ts.",
}));

function boundary(folder) {
  // The type of the settings is plain data, which the pure folders may name. The rule below allows them no more.
  const allowed = [folder, ...layers[folder], ...(pure.includes(folder) ? ["config"] : [])];
  const banned = folders.filter((other) => !allowed.includes(other));
  const above = { regex: `^(\\.\\./)+(${banned.join("|")})/`, message: `src/${folder} lies below that folder.` };
  const patterns = [...(banned.length > 0 ? [above] : []), ...(hidden[folder] ?? [])];
  const rules = { "no-restricted-imports": ["error", { patterns }] };
  if (pure.includes(folder)) {
    const message = `src/${folder} is pure: no socket, clock or process.`;
    patterns.push(
      { regex: "^(?!\\.|ipaddr\\.js$|node:(util|crypto)$)", message },
      { regex: "/openflow/(?!(flow|actions)\\.js$)|/(config|util)/", allowTypeImports: true, message },
    );
    const globals = ["process", "Date", "performance", "setTimeout", "setInterval", "setImmediate", "fetch"];
    rules["no-restricted-globals"] = ["error", ...globals.map((name) => ({ name, message }))];
  }
  return { files: [`src/${folder}/**`], ignores: ["src/features/index.ts"], rules };
}

export default defineConfig(
  { ignores: ["dist"] },
  js.configs.recommended,
  tseslint.configs.recommended,
  {
    files: ["src/**/*.ts"],
    extends: [tseslint.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "@typescript-eslint/explicit-function-return-type": ["error", { allowExpressions: true }],
      "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true, allowBoolean: true }],
      "@typescript-eslint/no-confusing-void-expression": ["error", { ignoreArrowShorthand: true }],
      "@typescript-eslint/switch-exhaustiveness-check": ["error", { considerDefaultExhaustiveForUnions: true }],
    },
  },
  { files: ["src/**/*.ts"], ignores: stamping, rules: { "no-restricted-syntax": ["error", ...wallClock] } },
  // chai's assertions are property reads.
  { files: ["test/**"], rules: { "@typescript-eslint/no-unused-expressions": "off" } },
  Object.keys(layers).map(boundary),
);
