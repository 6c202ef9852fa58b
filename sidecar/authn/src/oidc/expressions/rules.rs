//! Applies an issuer's expressions to the claims of a verified token, in the API server's order.

use std::collections::BTreeMap;

use cel::{ExecutionError, Value};
use serde::{Deserialize, Serialize};
use serde_json::json;
use spokegate_types::config::JwtAuthenticator;

use super::{
    cost,
    program::{CLAIMS, Program, USER, from_json},
};
use crate::oidc::field_error::FieldError;

/// Kubernetes' `UserInfo`. The filter fills in what plain claims give.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct User {
    pub username: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

/// Why a token is refused. The caller sees the text in a 401, so it holds no claim's value.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TokenError {
    #[error("it fails the rule {field}{}", message.as_ref().map(|text| format!(": {text}")).unwrap_or_default())]
    Rule { field: String, message: Option<String> },
    #[error("{field} cannot be evaluated on it: {cause}")]
    Evaluation { field: String, cause: String },
    #[error("{field} does not give {wanted}")]
    WrongType { field: String, wanted: &'static str },
    #[error("the issuer's expressions pass their cost limit of {} on its claims", cost::LIMIT)]
    Cost,
}

struct Expression {
    /// Its path within the issuer's settings.
    field: String,
    program: Program,
}

struct Rule {
    expression: Expression,
    message: Option<String>,
}

pub struct ExpressionRules {
    username: Option<Expression>,
    groups: Option<Expression>,
    uid: Option<Expression>,
    extra: Vec<(String, Expression)>,
    claim_rules: Vec<Rule>,
    user_rules: Vec<Rule>,
}

impl ExpressionRules {
    pub fn compile(settings: &JwtAuthenticator) -> Result<Self, FieldError> {
        let mappings = &settings.claim_mappings;
        let mapping = |name: &str, source: &str| {
            let field = format!("claimMappings.{name}.expression");
            (!source.is_empty()).then(|| Expression::compile(field, source, CLAIMS)).transpose()
        };
        let rule = |list: &str, index: usize, source: &str, message: &str, input: &'static str| {
            let expression = Expression::compile(format!("{list}[{index}].expression"), source, input)?;
            Ok(Rule { expression, message: Some(message.trim_end_matches('.').to_owned()).filter(|it| !it.is_empty()) })
        };
        let extra = mappings.extra.iter().enumerate().map(|(index, extra)| {
            let field = format!("claimMappings.extra[{index}].valueExpression");
            Ok((extra.key.clone(), Expression::compile(field, &extra.value_expression, CLAIMS)?))
        });
        let claim_rules = (settings.claim_validation_rules.iter().enumerate())
            .filter(|(_, it)| !it.expression.is_empty())
            .map(|(index, it)| rule("claimValidationRules", index, &it.expression, &it.message, CLAIMS));
        let user_rules = (settings.user_validation_rules.iter().enumerate())
            .map(|(index, it)| rule("userValidationRules", index, &it.expression, &it.message, USER));
        let rules = Self {
            username: mapping("username", &mappings.username.expression)?,
            groups: mapping("groups", &mappings.groups.expression)?,
            uid: mapping("uid", &mappings.uid.expression)?,
            extra: extra.collect::<Result<_, FieldError>>()?,
            claim_rules: claim_rules.collect::<Result<_, FieldError>>()?,
            user_rules: user_rules.collect::<Result<_, FieldError>>()?,
        };
        rules.check_email_is_verified().map(|()| rules)
    }

    /// With a plain claim that check is built in. An expression must make it, as for the API server.
    fn check_email_is_verified(&self) -> Result<(), FieldError> {
        let Some(username) = self.username.as_ref().filter(|it| it.program.reads("email")) else { return Ok(()) };
        let others = self.extra.iter().map(|(_, it)| it).chain(self.claim_rules.iter().map(|it| &it.expression));
        if others.chain([username]).any(|it| it.program.reads("email_verified")) {
            return Ok(());
        }
        let hint = "add a rule to claimValidationRules, such as claims.?email_verified.orValue(true) == true";
        Err(FieldError::new(
            &username.field,
            format!("it reads claims.email, and nothing reads claims.email_verified; {hint}"),
        ))
    }

    pub fn apply(&self, claims: &serde_json::Value, user: User) -> Result<User, TokenError> {
        cost::limited(|| self.apply_unlimited(&from_json(claims), user)).ok_or(TokenError::Cost)?
    }

    fn apply_unlimited(&self, claims: &Value, mut user: User) -> Result<User, TokenError> {
        if let Some(expression) = &self.username {
            user.username = expression.string(claims)?;
            if user.username.is_empty() {
                return Err(expression.wrong_type("a name"));
            }
        }
        if let Some(expression) = &self.groups {
            user.groups = expression.strings(claims)?;
        }
        if let Some(expression) = &self.uid {
            user.uid = expression.string(claims)?;
        }
        for (key, expression) in &self.extra {
            let values = expression.strings(claims)?;
            user.extra.extend((!values.is_empty()).then(|| (key.clone(), values)));
        }
        self.claim_rules.iter().try_for_each(|rule| rule.check(claims))?;
        let input = from_json(&json!(user));
        self.user_rules.iter().try_for_each(|rule| rule.check(&input))?;
        Ok(user)
    }
}

impl Rule {
    fn check(&self, input: &Value) -> Result<(), TokenError> {
        match self.expression.evaluate(input)? {
            Value::Bool(true) => Ok(()),
            Value::Bool(false) => {
                Err(TokenError::Rule { field: self.expression.field.clone(), message: self.message.clone() })
            }
            _ => Err(self.expression.wrong_type("a boolean")),
        }
    }
}

impl Expression {
    fn compile(field: String, source: &str, input: &'static str) -> Result<Self, FieldError> {
        let program = Program::compile(source, input).map_err(|error| FieldError::new(&field, error))?;
        Ok(Self { field, program })
    }

    fn evaluate(&self, input: &Value) -> Result<Value, TokenError> {
        self.program.evaluate(input).map_err(|error| {
            let cause = match error {
                ExecutionError::NoSuchKey(key) => format!("there is no key {:?}", format!("{key:.64}")),
                ExecutionError::NoSuchOverload(error) => error.to_string(),
                ExecutionError::FunctionError { function, .. } => format!("the function {function} fails"),
                _ => "a value has the wrong type, or is out of range".into(),
            };
            TokenError::Evaluation { field: self.field.clone(), cause }
        })
    }

    fn wrong_type(&self, wanted: &'static str) -> TokenError {
        TokenError::WrongType { field: self.field.clone(), wanted }
    }

    fn string(&self, input: &Value) -> Result<String, TokenError> {
        let Value::String(text) = self.evaluate(input)? else { return Err(self.wrong_type("a string")) };
        Ok(text.to_string())
    }

    /// Null and empty strings stand for no value.
    fn strings(&self, input: &Value) -> Result<Vec<String>, TokenError> {
        let values = match self.evaluate(input)? {
            Value::Null => Vec::new(),
            Value::List(values) => values.to_vec(),
            one => vec![one],
        };
        let texts = values.into_iter().filter_map(|value| match value {
            Value::String(text) => (!text.is_empty()).then(|| Ok(text.to_string())),
            _ => Some(Err(self.wrong_type("a string or a list of strings"))),
        });
        texts.collect()
    }
}
