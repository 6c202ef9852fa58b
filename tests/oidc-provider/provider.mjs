// A certified OpenID provider for the tests. Each start makes a new signing key.
// Usage: node provider.mjs <folder with node_modules> <settings.json>

import { generateKeyPairSync } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { createRequire } from "node:module";

const [modules, settingsFile] = process.argv.slice(2);
const { default: Provider } = await import(createRequire(`${modules}/`).resolve("oidc-provider"));
const { issuer, cert, key, client, accounts } = JSON.parse(readFileSync(settingsFile, "utf8"));
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(issuer, {
  clients: [client],
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  claims: { openid: ["sub"], email: ["email", "email_verified"], groups: ["groups"] },
  // Kubernetes reads claims from the ID token, and never asks the userinfo endpoint.
  conformIdTokenClaims: false,
  findAccount: (_, sub) => accounts[sub] && { accountId: sub, claims: () => ({ sub, ...accounts[sub] }) },
});
createServer({ cert, key }, provider.callback()).listen(new URL(issuer).port, "127.0.0.1");
