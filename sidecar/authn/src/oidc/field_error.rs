//! What is wrong with one field of an issuer's settings.

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct FieldError {
    field: String,
    problem: String,
}

impl FieldError {
    pub fn new(field: &str, problem: impl ToString) -> Self {
        Self { field: field.into(), problem: problem.to_string() }
    }
}

pub fn require(condition: bool, field: &str, problem: &str) -> Result<(), FieldError> {
    if condition { Ok(()) } else { Err(FieldError::new(field, problem)) }
}
