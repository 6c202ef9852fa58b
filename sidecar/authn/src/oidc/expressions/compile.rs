//! Checks the names in a parsed expression, and rewrites it for the cost limit and for the API server's semantics.

use std::{collections::BTreeSet, mem::take};

use cel::{
    IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, ListExpr, LiteralValue, operators},
};
use regex::Regex;

use super::{
    cost::{CHARGE, CHARGE_SQUARED},
    environment::{ENVIRONMENT, FORMAT_ARGUMENTS, GO_DOUBLE, GO_DURATION, GO_TIMESTAMP},
    field_name, pattern,
};

/// Takes a text, and an index into `Compiler::patterns`.
pub const MATCHES: &str = "@matches";
/// These only pick or count, or must not evaluate every operand.
const UNCHARGED: [&str; 9] = {
    use operators::*;
    [CONDITIONAL, LOGICAL_AND, LOGICAL_OR, LOGICAL_NOT, NOT_STRICTLY_FALSE, INDEX, OPT_INDEX, OPT_SELECT, "size"]
};
/// Their work or their result is the product of their operands' lengths.
const QUADRATIC: [&str; 7] =
    ["replace", "join", "indexOf", "lastIndexOf", "sets.contains", "sets.equivalent", "sets.intersects"];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CompileError {
    #[error("{0}")]
    Syntax(String),
    #[error("the gateway has no function {0:?}")]
    UnknownFunction(String),
    #[error("it has no variable {0:?}; use {1:?}")]
    UnknownVariable(String, &'static str),
    #[error("the gateway has no type {0:?}")]
    UnknownType(String),
    #[error("a user has no field {0:?}; use username, uid, groups or extra")]
    UnknownUserField(String),
    #[error("the pattern of matches must be a string literal")]
    ComputedPattern,
    #[error("the pattern of matches is not valid: {0}")]
    Pattern(#[from] regex::Error),
}

pub struct Compiler {
    /// The expression's one variable.
    input: &'static str,
    /// The variables of the enclosing comprehensions.
    scope: Vec<String>,
    /// How many references to a variable there have been.
    references: usize,
    /// The fields of `input` that are named.
    pub fields: BTreeSet<String>,
    pub patterns: Vec<Regex>,
}

impl Compiler {
    pub fn new(input: &'static str) -> Self {
        Self { input, scope: Vec::new(), references: 0, fields: BTreeSet::new(), patterns: Vec::new() }
    }

    pub fn visit(&mut self, node: &mut IdedExpr) -> Result<(), CompileError> {
        match &mut node.expr {
            Expr::Ident(name) if self.is_variable(name) => self.references += 1,
            Expr::Ident(name) if ENVIRONMENT.types().find_type(name).is_none() => {
                return Err(CompileError::UnknownVariable(name.clone(), self.input));
            }
            Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => {}
            Expr::Struct(value) => return Err(CompileError::UnknownType(value.type_name.clone())),
            Expr::Select(select) => {
                select.field = self.field(&select.operand, &select.field);
                self.visit(&mut select.operand)?;
            }
            Expr::List(list) => list.elements.iter_mut().try_for_each(|element| self.visit_charged(element))?,
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        self.visit_charged(&mut entry.key)?;
                        self.visit_charged(&mut entry.value)?;
                    }
                }
            }
            Expr::Comprehension(fold) => {
                self.visit_charged(&mut fold.iter_range)?;
                self.visit_charged(&mut fold.accu_init)?;
                let depth = self.scope.len();
                self.scope.extend([&fold.accu_var, &fold.iter_var].into_iter().chain(&fold.iter_var2).cloned());
                for part in [&mut fold.loop_cond, &mut fold.loop_step, &mut fold.result] {
                    self.visit(part)?;
                }
                self.scope.truncate(depth);
            }
            Expr::Call(call) => node.expr = self.call(take(call))?,
        }
        Ok(())
    }

    fn visit_charged(&mut self, node: &mut IdedExpr) -> Result<(), CompileError> {
        self.visit(node)?;
        wrap(node, CHARGE);
        Ok(())
    }

    fn is_variable(&self, name: &str) -> bool {
        name == self.input || self.scope.iter().any(|bound| bound == name)
    }

    fn field(&mut self, operand: &IdedExpr, escaped: &str) -> String {
        let field = field_name::unescape(escaped);
        if matches!(&operand.expr, Expr::Ident(name) if name == self.input && !self.scope.contains(name)) {
            self.fields.insert(field.clone());
        }
        field
    }

    fn call(&mut self, mut call: CallExpr) -> Result<Expr, CompileError> {
        if let Some(Expr::Ident(namespace)) = call.target.as_ref().map(|target| &target.expr)
            && !self.is_variable(namespace)
            && ENVIRONMENT.types().find_type(namespace).is_none()
        {
            (call.func_name, call.target) = (format!("{namespace}.{}", call.func_name), None);
        }
        check_declared(&call)?;
        match (call.func_name.as_str(), call.args.as_mut_slice()) {
            (operators::OPT_SELECT | operators::INDEX | operators::OPT_INDEX, [operand, key]) => {
                if let Expr::Literal(LiteralValue::String(name)) = &mut key.expr {
                    *name = self.field(operand, name.inner()).into();
                }
            }
            ("matches", [.., pattern]) => {
                let Expr::Literal(LiteralValue::String(text)) = &pattern.expr else {
                    return Err(CompileError::ComputedPattern);
                };
                self.patterns.push(pattern::compile(text.inner())?);
                pattern.expr = Expr::Literal(LiteralValue::Int((self.patterns.len() as i64 - 1).into()));
                call.args.splice(..0, call.target.take().map(|target| *target));
                call.func_name = MATCHES.into();
            }
            _ => {}
        }
        self.operands(&mut call)?;
        match (call.func_name.as_str(), call.args.as_mut_slice()) {
            ("string", [value]) => wrap(value, GO_DOUBLE),
            ("duration", [value]) => wrap(value, GO_DURATION),
            ("timestamp", [value]) => wrap(value, GO_TIMESTAMP),
            ("format", [list]) => wrap(list, FORMAT_ARGUMENTS),
            ("or" | "orValue", [otherwise]) => {
                let optional = call.target.map(|target| *target).unwrap_or_default();
                return Ok(lazy_or(optional, take(otherwise), call.func_name == "orValue"));
            }
            _ => {}
        }
        Ok(Expr::Call(call))
    }

    fn operands(&mut self, call: &mut CallExpr) -> Result<(), CompileError> {
        let name = call.func_name.as_str();
        let mut operands = Vec::new();
        for operand in call.target.as_deref_mut().into_iter().chain(&mut call.args) {
            let before = self.references;
            self.visit(operand)?;
            operands.push((operand, self.references > before));
        }
        // The crate appends to an accumulator in place only if the step has the shape that its macro gave it.
        let appends = name == operators::ADD
            && matches!(operands.first(), Some((IdedExpr { expr: Expr::Ident(first), .. }, _)) if first.starts_with('@'));
        if UNCHARGED.contains(&name) || appends {
            return Ok(());
        }
        let varying = operands.iter().filter(|(_, varies)| *varies).count();
        let is_quadratic = name == "distinct" || (QUADRATIC.contains(&name) && varying > 1);
        for (operand, _) in operands {
            if !matches!(&operand.expr, Expr::Ident(accumulator) if accumulator == "@result") {
                wrap(operand, if is_quadratic { CHARGE_SQUARED } else { CHARGE });
            }
        }
        Ok(())
    }
}

/// Operators and what macros expand to have names that CEL source cannot call.
fn check_declared(call: &CallExpr) -> Result<(), CompileError> {
    let is_callable = call.func_name.bytes().all(|b| b.is_ascii_alphanumeric() || b"._".contains(&b));
    let mut overloads = ENVIRONMENT.function(&call.func_name).into_iter().flat_map(|function| function.overloads());
    if !is_callable || overloads.any(|overload| overload.is_member_function() == call.target.is_some()) {
        return Ok(());
    }
    Err(CompileError::UnknownFunction(call.func_name.clone()))
}

fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

fn call(name: &str, target: Option<IdedExpr>, args: Vec<IdedExpr>) -> IdedExpr {
    node(Expr::Call(CallExpr { func_name: name.into(), target: target.map(Box::new), args }))
}

fn wrap(operand: &mut IdedExpr, function: &str) {
    *operand = call(function, None, vec![take(operand)]);
}

/// The crate would evaluate `otherwise`, and fail on it, even where `optional` has a value.
fn lazy_or(optional: IdedExpr, otherwise: IdedExpr, unwraps: bool) -> Expr {
    const NAME: &str = "@optional";
    let bound = || node(Expr::Ident(NAME.into()));
    let present = if unwraps { call("value", Some(bound()), Vec::new()) } else { bound() };
    // A comprehension over no element binds a variable.
    Expr::Comprehension(Box::new(ComprehensionExpr {
        iter_range: node(Expr::List(ListExpr::default())),
        iter_var: "@unused".into(),
        iter_var2: None,
        accu_var: NAME.into(),
        accu_init: optional,
        loop_cond: node(Expr::Literal(LiteralValue::Boolean(false.into()))),
        loop_step: bound(),
        result: call(
            operators::CONDITIONAL,
            None,
            vec![call("hasValue", Some(bound()), Vec::new()), present, otherwise],
        ),
    }))
}
