// A certified OpenID provider for the demo and the tests. It takes any password. Each start makes a new signing key.
// Usage: node provider.mjs <folder with node_modules> <settings.json>

import { generateKeyPairSync } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { createRequire } from "node:module";

const [modules, settingsFile] = process.argv.slice(2);
const { default: Provider } = await import(createRequire(`${modules}/`).resolve("oidc-provider"));
const { issuer, cert, key, clients, accounts } = JSON.parse(readFileSync(settingsFile, "utf8"));
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const accountOf = (ctx) => ctx.oidc.entities.Account?.accountId;

// A public client must use PKCE. Its refresh token works once, and a second use ends the grant.
const provider = new Provider(issuer, {
  clients,
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  claims: { openid: ["sub"], email: ["email", "email_verified"], groups: ["groups"] },
  // Kubernetes reads claims from the ID token, and never asks the userinfo endpoint.
  conformIdTokenClaims: false,
  features: { deviceFlow: { enabled: true }, revocation: { enabled: true } },
  ttl: { IdToken: (ctx) => accounts[accountOf(ctx)]?.tokenSeconds ?? 3600 },
  findAccount: (_, sub) => accounts[sub] && { accountId: sub, claims: () => ({ sub, ...accounts[sub] }) },
});

// Its own pages would load a font from the internet.
provider.use(async (ctx, next) => {
  await next();
  if (typeof ctx.body === "string") ctx.body = ctx.body.replace(/@import url\([^)]*\);/g, "");
});
provider.on("grant.success", (ctx) => console.log(`granted ${ctx.oidc.params.grant_type} to ${accountOf(ctx)}`));

createServer({ cert, key }, provider.callback()).listen(new URL(issuer).port, "127.0.0.1");
