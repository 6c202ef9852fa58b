//! `tests/tests/oidc/expressions.rs` compares the meaning of expressions with the API server's.

use proptest::prelude::*;
use serde_json::{Value, json};
use spokegate_api::fixtures::seeded_with;

use super::{ExpressionRules, TokenError, User, field_name, pattern};

fn compile(settings: Value) -> Result<ExpressionRules, String> {
    let mut whole = json!({
        "issuer": {"url": "https://issuer.example", "audiences": ["gateway"]},
        "claimMappings": {"username": {"claim": "sub", "prefix": ""}},
    });
    for (key, value) in settings.as_object().unwrap() {
        whole[key] = value.clone();
    }
    ExpressionRules::compile(&serde_json::from_value(whole).unwrap()).map_err(|error| error.to_string())
}

fn rule(expression: &str) -> Result<ExpressionRules, String> {
    compile(json!({"claimValidationRules": [{"expression": expression}]}))
}

fn check(expression: &str, claims: Value) -> Result<(), TokenError> {
    rule(expression).unwrap().apply(&claims, User::default()).map(drop)
}

#[test]
fn what_the_gateway_lacks_is_refused_by_name_when_it_loads() {
    for (expression, name) in [
        ("url(claims.iss).getHost() == 'a'", "no function \"getHost\""),
        ("claims.groups.exists(g, g.find('[0-9]+') == '1')", "no function \"find\""),
        ("false && isSemver(claims.v)", "no function \"isSemver\""),
        ("[{'a': claims.groups.isSorted()}] == []", "no function \"isSorted\""),
        ("format.dns1123Label() == 1", "no function \"format.dns1123Label\""),
        ("startsWith(claims.sub, 'a')", "no function \"startsWith\""),
        ("claim.sub == 'a'", "no variable \"claim\""),
        ("user.username == 'a'", "no variable \"user\""),
        ("claims.groups.all(g, true) && g == 'a'", "no variable \"g\""),
        ("Thing{a: 1} == 1", "no type \"Thing\""),
        ("claims.sub.matches(claims.pattern)", "string literal"),
        ("claims.sub.matches('(')", "pattern of matches is not valid"),
        ("claims.sub ==", "at 1:"),
    ] {
        let message = rule(expression).err().expect(expression);
        assert!(message.starts_with("claimValidationRules[0].expression: ") && message.contains(name), "{message}");
    }
    let misspelt = compile(json!({"userValidationRules": [{"expression": "!has(user.group)"}]}));
    assert!(misspelt.err().unwrap().contains("no field \"group\""));
}

#[test]
fn a_name_from_an_email_address_needs_a_check_of_email_verified() {
    let mappings = json!({"username": {"expression": "claims.email"}});
    assert!(compile(json!({"claimMappings": mappings})).err().unwrap().contains("email_verified"));
    let rules = json!([{"expression": "claims.?email_verified.orValue(true) == true"}]);
    assert!(compile(json!({"claimMappings": mappings, "claimValidationRules": rules})).is_ok());
}

#[test]
fn the_cost_limit_ends_loops_and_growth_but_not_a_large_ordinary_token() {
    let groups: Vec<_> = (0..4_000).map(|n| format!("a-group-with-a-name-of-usual-length-{n}")).collect();
    let claims = json!({"groups": groups, "long": "x".repeat(60_000), "tenant": "blue"});
    for expression in [
        "claims.groups.all(a, claims.groups.all(b, true))",
        "claims.groups.all(a, claims.groups.all(b, true)) || true",
        "size(claims.groups.map(g, claims.long)) > 0",
        "size(claims.groups.map(g, claims.long + g)) > 0",
        "size(claims.groups.transformMap(i, g, claims.long)) > 0",
        "size(claims.long.replace('', claims.long)) > 0",
        "size(claims.groups.join(claims.long)) > 0",
        "size(claims.groups.distinct()) > 0",
        "sets.equivalent(claims.groups, claims.groups)",
    ] {
        assert_eq!(check(expression, claims.clone()), Err(TokenError::Cost), "{expression}");
    }
    for expression in [
        "size(claims.groups.filter(g, g.matches('^a-')).map(g, claims.tenant + ':' + g)) == 4000",
        "!sets.intersects(claims.groups, ['admins', 'owners'])",
        "claims.groups.all(g, !g.startsWith('system:'))",
    ] {
        assert_eq!(check(expression, claims.clone()), Ok(()), "{expression}");
    }
}

#[test]
fn a_refusal_names_its_rule_and_no_value_of_a_claim() {
    for expression in ["int(claims.secret) == 1", "claims.secret + 1 == 1", "claims.secret", "claims.secret == ''"] {
        let message = check(expression, json!({"secret": "hunter2"})).unwrap_err().to_string();
        assert!(message.contains("claimValidationRules[0]") && !message.contains("hunter2"), "{message}");
    }
}

proptest! {
    #![proptest_config(seeded_with(18, 256))]

    #[test]
    fn a_rule_passes_exactly_the_tokens_that_satisfy_it(domain in "[ab]{0,2}", groups in prop::collection::vec("[ab]{1,2}", 0..3)) {
        let outcome = check("claims.hd == 'a' || 'ab' in claims.groups", json!({"hd": domain, "groups": groups}));
        prop_assert_eq!(outcome.is_ok(), domain == "a" || groups.contains(&"ab".into()));
    }

    #[test]
    fn no_source_makes_the_compiler_or_the_evaluation_panic(
        source in r"(claims|\.a|\.\?b|\[0\]|\.orValue\(1\)|\.or\(claims\.\?a\)|\.matches\('a'\)|\.matches\(\)|\.map\(x, x\)| == 1| \+ claims|\(|\)){1,5}",
    ) {
        let Ok(rules) = rule(&source) else { return Err(TestCaseError::reject("it does not compile")) };
        let _ = rules.apply(&json!({"a": ["x", 1], "b": {"a": "y"}}), User::default());
    }

    #[test]
    fn perl_classes_match_only_ascii(text in "[a1_ é٣\u{a0}]") {
        let c = text.chars().next().unwrap();
        for (class, expected) in [(r"\w", c.is_ascii_alphanumeric() || c == '_'), (r"\d", c == '1'), (r"\s", c == ' ')] {
            for (form, is_negated) in [("^{}$", false), ("^[{}]$", false), ("^[^{}]$", true)] {
                let matches = |class: &str| pattern::compile(&form.replace("{}", class)).unwrap().is_match(&text);
                prop_assert_eq!(matches(class), expected != is_negated);
                prop_assert_eq!(matches(&class.to_uppercase()), expected == is_negated);
            }
        }
    }

    #[test]
    fn an_escaped_field_name_reads_as_the_name(name in "[a-c./-]([a-c./-]|__){0,6}") {
        let escapes = [("__", "__underscores__"), (".", "__dot__"), ("-", "__dash__"), ("/", "__slash__")];
        let escaped = escapes.iter().fold(name.clone(), |text, (plain, escape)| text.replace(plain, escape));
        prop_assert_eq!(field_name::unescape(&escaped), name);
    }
}
