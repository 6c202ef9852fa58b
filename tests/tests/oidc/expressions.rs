//! One `jwt` block with CEL, given unchanged to the gateway and to the hub's API server, which judge the same tokens.

use super::*;

/// Each gives a string or a list of strings, or fails, on the claims of `sample`.
const EXPRESSIONS: &[&str] = &[
    "claims.email.split('@')[0].lowerAscii()",
    "claims.email.substring(claims.email.indexOf('@') + 1).upperAscii()",
    "claims.email.replace('@', ' at ').trim()",
    "claims.roles.split(',').map(role, 'role:' + role)",
    "dyn(claims.groups).filter(g, g.startsWith('team-')).map(g, g.substring(5))",
    "dyn(claims.groups).join('+')",
    "dyn(claims.groups).sort().reverse().slice(0, 2)",
    "(dyn(claims.groups) + ['ops']).distinct()",
    "dyn(claims.groups).transformList(i, g, string(i) + g)",
    "string(dyn(claims.groups).indexOf('ops')) + string(dyn(claims.groups).lastIndexOf('none'))",
    "string(dyn(claims.groups).exists_one(g, g.endsWith('red')))",
    "string(sets.contains(claims.groups, ['ops']) && !sets.intersects(claims.groups, ['root']))",
    "string('ops' in claims.groups) + string('access' in dyn(claims.realm))",
    "dyn(claims.realm).access.roles",
    "dyn(claims.realm).access.map(key, key)",
    "dyn(claims.realm).access.none",
    "claims.?none.orValue('default')",
    "claims.?email.orValue(claims.none)",
    "claims.?none.or(claims.?sub).or(optional.of(claims.none)).value()",
    "claims.?realm.?access.?none.orValue('deep')",
    "claims[?'none'].orValue('indexed')",
    "claims.?email.optMap(e, e + '!').orValue('')",
    "string(has(claims.none)) + string(has(claims.nothing)) + string(has(claims.sub))",
    "claims.nothing",
    "claims.none",
    "string(claims.none == 'a' || true)",
    "string(claims.none == 'a' || false)",
    "string(claims.none != 'a')",
    "string(claims.level != '3')",
    "claims['https://example.com/tenant']",
    "dyn(claims.kubernetes__dot__io).__namespace__",
    "dyn(claims.kubernetes__dot__io).pod__dash__name",
    "string(claims.level == 3) + string(dyn(claims.level) > 2) + string(dyn(claims.level) <= 2.5)",
    "string(dyn(claims.exp) - dyn(claims.nbf) <= 86400)",
    "string(dyn(claims.level) + 1)",
    "string(int(claims.level) + 1)",
    "string(type(claims.level) == double) + string(type(claims.sub) == string)",
    "[claims.level, claims.id, claims.small, claims.round].map(n, string(n))",
    "string(int(claims.id))",
    "claims.level",
    "'%s/%d/%s'.format([string(claims.sub), int(claims.level), true])",
    "string(size(claims.name)) + claims.name.charAt(2) + claims.name.lowerAscii()",
    r"string(claims.name.matches('^\\w+$')) + string(claims.sub.matches('^[\\w-]+$'))",
    r"string(claims.digits.matches('^\\d+$')) + string(claims.name.matches('(?i)^GRÖ'))",
    r"string(claims.name.matches('\\bß')) + string(matches(claims.email, '@example\\.com$'))",
    r"string('&'.matches('^[a&&b]$')) + string('['.matches('^[[a]$')) + string('<'.matches('^\\<$'))",
    r"string(','.matches('^[+--]$')) + string(']'.matches('^[]a]$')) + string('a'.matches('^[[:alpha:]]$'))",
    "string(timestamp(int(claims.exp)) - timestamp(int(claims.nbf)) <= duration('2h'))",
    "string(timestamp(claims.since).getFullYear('Asia/Tokyo'))",
    "string(cidr('10.0.0.0/8').containsIP(claims.address)) + string(ip(claims.address).family())",
    "string(duration('1h' + string(int(claims.level)) + '0m') == duration('1.5h'))",
    "string(duration('1h' + string(int(claims.level)) + 'd') <= duration('2h'))",
    "string(timestamp(claims.since.replace('T', ' ')).getFullYear())",
    "string(timestamp(claims.since.replace('00Z', '60Z')).getFullYear())",
    "strings.quote(claims.name)",
];

fn sample(case: usize) -> Value {
    json!({
        "case": case, "nbf": issuer::now() - 1, "email": "Fay@example.com", "name": "Größe", "roles": "dev,,ops",
        "groups": ["team-red", "ops", "team-blue"], "realm": {"access": {"roles": ["a", "", "b"]}}, "nothing": null,
        "https://example.com/tenant": "blue", "kubernetes.io": {"namespace": "shop", "pod-name": "cart"},
        "level": 3, "id": 1234567890, "small": 0.00001, "round": 100000, "digits": "٣٤",
        "since": "2025-12-31T20:00:00Z", "address": "10.1.2.3",
    })
}

struct Fixture {
    fleet: Fleet,
    /// Its token's claim `case` picks one of `EXPRESSIONS`, whose result is an extra.
    table: Issuer,
    company: Issuer,
    /// Plain claims give its names, and expressions only validate them.
    plain: Issuer,
}

static FIXTURE: SharedFleet<Fixture> = SharedFleet::with_setup(|| Box::pin(set_up()));

async fn set_up() -> Result<Fixture> {
    let (files, ca) = (Sandbox::new(Some("oidc-expressions"))?, Authority::new("issuers")?);
    let (table, company, plain) = (Issuer::start(&ca)?, Issuer::start(&ca)?, Issuer::start(&ca)?);
    let issuer = |it: &Issuer| json!({"url": it.url, "certificateAuthority": ca.pem, "audiences": ["gateway"]});
    let extra = EXPRESSIONS.iter().enumerate().map(|(case, expression)| {
        let value = format!("claims.case == {case}.0 ? dyn({expression}) : dyn('')");
        json!({"key": format!("example.com/{case}"), "valueExpression": value})
    });
    let jwt = json!([
        {
            "issuer": issuer(&table),
            "claimMappings": {"username": {"claim": "sub", "prefix": "table:"}, "extra": extra.collect::<Vec<_>>()},
        },
        {
            "issuer": issuer(&company),
            "claimValidationRules": [
                {"claim": "hd", "requiredValue": "example.com"},
                {"expression": "claims.?email_verified.orValue(true) == true", "message": "verify your address"},
            ],
            "claimMappings": {
                "username": {"expression": "claims.email"},
                "groups": {"expression": "claims.?groups.orValue([])"},
                "uid": {"expression": "claims.?oid.orValue(claims.sub)"},
                "extra": [{"key": "example.com/tenant", "valueExpression": "claims.?tenant.orValue(null)"}],
            },
            "userValidationRules": [
                {"expression": "!user.username.startsWith('root')", "message": "no root"},
                {"expression": "user.groups.all(group, group != 'guests')"},
                {"expression": "user.extra[?'example.com/tenant'].orValue([]) != ['closed']"},
                {"expression": "!('JTI=revoked' in user.extra.?authentication__dot__kubernetes__dot__io__slash__credential__dash__id.orValue([]))"},
            ],
        },
        {
            "issuer": issuer(&plain),
            "claimMappings": {
                "username": {"claim": "sub", "prefix": "plain:"},
                "groups": {"claim": "groups", "prefix": "plain:"},
            },
            "userValidationRules": [{"expression": "user.username != 'plain:x' && size(user.groups) < 2 && user.uid == ''"}],
        },
    ]);
    let reference =
        json!({"apiVersion": "apiserver.config.k8s.io/v1beta1", "kind": "AuthenticationConfiguration", "jwt": jwt});
    let flag =
        format!("--authentication-config={}", files.file("authentication.json", reference.to_string())?.display());
    let values = json!({"authentication": {"jwt": jwt}});
    let fleet = Fleet::builder().api_flags("hub", &[flag]).hub_values(values).start().await?;
    let hub = fleet.hub_api.client();
    for token in [table.token(sample(0))?, company.token(json!({}))?, plain.token(json!({}))?] {
        let has_keys = || async { hub.token(&token).whoami("").send().await?.user() };
        eventually("the hub's API server has the keys", has_keys).await?;
    }
    Ok(Fixture { fleet, table, company, plain })
}

impl Fixture {
    async fn whoami(&self, token: &str) -> Result<HttpResponse> {
        self.fleet.client().token(token).whoami("/cluster1").send().await
    }

    /// How many of the tokens both accept as the same user. Fails unless both refuse all the others.
    async fn compare(&self, tokens: impl IntoIterator<Item = (String, String)>) -> Result<usize> {
        let (mut accepted, mut differences) = (0, Vec::new());
        for (what, token) in tokens {
            let direct = self.fleet.hub_api.client().token(&token).whoami("").send().await?;
            let through = self.whoami(&token).await?;
            let is_same = match (direct.user(), through.user()) {
                (Ok(mut expected), Ok(user)) => {
                    expected["extra"]["spokegate.io/cluster"] = json!(["cluster1"]);
                    accepted += 1;
                    user == expected
                }
                _ => direct.status_message(401).is_ok() && through.status_message(401).is_ok(),
            };
            differences.extend((!is_same).then(|| format!("{what}: {} and {}", direct.text(), through.text())));
        }
        ensure!(differences.is_empty(), "{}", differences.join("\n"));
        Ok(accepted)
    }
}

#[tokio::test]
async fn each_expression_gives_what_it_gives_in_the_api_server() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let tokens =
        EXPRESSIONS.iter().enumerate().map(|(case, it)| Ok((it.to_string(), fixture.table.token(sample(case))?)));
    let accepted = fixture.compare(tokens.collect::<Result<Vec<_>>>()?).await?;
    assert_eq!(EXPRESSIONS.len() - accepted, 9, "those that fail on a missing key, a wrong type or a malformed time");
    Ok(())
}

#[tokio::test]
async fn mappings_and_rules_accept_the_tokens_that_the_api_server_accepts() -> Result<()> {
    let fixture @ Fixture { company, plain, .. } = FIXTURE.get().await?;
    let good = [
        (company, json!({})),
        (company, json!({"email_verified": true, "oid": "o-1", "tenant": ["a", "", "b"], "jti": "t-1"})),
        (company, json!({"groups": "one, not two", "tenant": ""})),
        (company, json!({"groups": ["dev", "", "größe"], "oid": ""})),
        (company, json!({"groups": null})),
        (company, json!({"_claim_names": {"groups": "a"}, "_claim_sources": {"a": {}}})),
        (plain, json!({"groups": "dev"})),
    ];
    let bad = [
        (company, json!({"email_verified": false})),
        (company, json!({"email_verified": "true"})),
        (company, json!({"hd": "example.org"})),
        (company, json!({"aud": "other"})),
        (company, json!({"exp": 1})),
        (company, json!({"email": "absent"})),
        (company, json!({"email": ""})),
        (company, json!({"email": 7})),
        (company, json!({"email": "root@example.com"})),
        (company, json!({"groups": ["dev", 7]})),
        (company, json!({"groups": ["dev", null]})),
        (company, json!({"groups": {"dev": true}})),
        (company, json!({"groups": "guests"})),
        (company, json!({"oid": 7})),
        (company, json!({"tenant": "closed"})),
        (company, json!({"tenant": true})),
        (company, json!({"jti": "revoked"})),
        (plain, json!({"sub": "x"})),
        (plain, json!({"groups": ["a", "b"]})),
    ];
    let tokens = |cases: &[(&Issuer, Value)]| -> Result<Vec<_>> {
        cases.iter().map(|(issuer, changes)| Ok((changes.to_string(), issuer.token(changes.clone())?))).collect()
    };
    assert_eq!(fixture.compare(tokens(&good)?).await?, good.len());
    assert_eq!(fixture.compare(tokens(&bad)?).await?, 0);
    let forged = issuer::Key::new("first")?.sign(&company.claims(json!({})))?;
    assert_eq!(fixture.compare([("another key".into(), forged)]).await?, 0);
    let message = fixture.whoami(&company.token(json!({"email_verified": false}))?).await?.status_message(401)?;
    assert!(message.contains("claimValidationRules[1].expression: verify your address"), "{message}");
    Ok(())
}

#[tokio::test]
async fn no_expression_gives_a_system_name() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    for changes in [json!({"email": "system:admin"}), json!({"groups": ["dev", "system:masters"]})] {
        let message = fixture.whoami(&fixture.company.token(changes)?).await?.status_message(401)?;
        assert!(message.contains("none may begin with \"system:\""), "{message}");
    }
    Ok(())
}
