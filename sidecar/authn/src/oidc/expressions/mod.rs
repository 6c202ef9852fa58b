//! The CEL expressions of an issuer's rules, with the meaning that they have for the API server.

mod compile;
mod cost;
mod environment;
mod field_name;
mod pattern;
mod program;
mod rules;

pub use rules::{ExpressionRules, TokenError, User};

#[cfg(test)]
mod tests;
