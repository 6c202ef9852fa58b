//! One compiled expression, and the variable that it is evaluated on.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use cel::{Context, ExecutionError, IdedExpr, Value};
use regex::Regex;
use serde_json::Value as Json;

use super::{
    compile::{CompileError, Compiler, MATCHES},
    environment::ENVIRONMENT,
};

pub const CLAIMS: &str = "claims";
pub const USER: &str = "user";
const USER_FIELDS: [&str; 4] = ["username", "uid", "groups", "extra"];

pub struct Program {
    expression: IdedExpr,
    input: &'static str,
    patterns: Arc<[Regex]>,
    fields: BTreeSet<String>,
}

impl Program {
    pub fn compile(source: &str, input: &'static str) -> Result<Self, CompileError> {
        let mut expression = ENVIRONMENT.parser().parse(source).map_err(|errors| {
            let first = errors.errors.first();
            CompileError::Syntax(
                first.map(|it| format!("at {}:{}: {}", it.pos.0, it.pos.1, it.msg)).unwrap_or_default(),
            )
        })?;
        let mut compiler = Compiler::new(input);
        compiler.visit(&mut expression)?;
        let Compiler { fields, patterns, .. } = compiler;
        if let Some(unknown) = fields.iter().find(|field| input == USER && !USER_FIELDS.contains(&field.as_str())) {
            return Err(CompileError::UnknownUserField(unknown.clone()));
        }
        Ok(Self { expression, input, patterns: patterns.into(), fields })
    }

    pub fn reads(&self, field: &str) -> bool {
        self.fields.contains(field)
    }

    pub fn evaluate(&self, input: &Value) -> Result<Value, ExecutionError> {
        let (mut context, patterns) = (Context::with_env(ENVIRONMENT.clone()), self.patterns.clone());
        let matches = move |text: Arc<String>, index: i64| patterns[index as usize].is_match(&text);
        context.add_function(MATCHES, matches).map_err(|error| ExecutionError::InternalError(error.to_string()))?;
        context.add_variable_from_value(self.input, input);
        context.resolve(&self.expression)
    }
}

/// As for Go's JSON decoder, every number is a double.
pub fn from_json(json: &Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(value) => Value::Bool(*value),
        Json::Number(number) => number.as_f64().map_or(Value::Null, Value::Float),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(from_json).collect::<Vec<_>>().into(),
        Json::Object(map) => {
            map.iter().map(|(key, value)| (key.clone(), from_json(value))).collect::<HashMap<_, _>>().into()
        }
    }
}
