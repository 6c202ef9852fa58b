//! The libraries that the API server's CEL environment and the `cel` crate share, and overloads for where they differ.

use std::sync::{Arc, LazyLock};

use cel::{
    DeclarationError, Env, ExecutionError,
    common::{
        types::{CelDouble, CelInt, CelString, DYN_TYPE, Kind, LIST_TYPE},
        value::{CowVal, Val},
    },
    extensions::{self, Lists},
};
use regex::Regex;

use super::cost;

/// Takes the argument of `string()`, and writes a double as Go does. Every number in a claim is a double.
pub const GO_DOUBLE: &str = "@goDouble";
/// Takes the list of `format()`, and refuses the types that the two libraries write differently.
pub const FORMAT_ARGUMENTS: &str = "@formatArguments";

/// These take the argument of `duration()` and `timestamp()`, and refuse a text that Go would. The crate reads `1h30d` as
/// one hour.
pub const GO_DURATION: &str = "@goDuration";
pub const GO_TIMESTAMP: &str = "@goTimestamp";

static DURATION: LazyLock<Regex> =
    LazyLock::new(|| syntax(r"[-+]?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)"));
static TIMESTAMP: LazyLock<Regex> = LazyLock::new(|| {
    syntax(r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-5][0-9](\.[0-9]+)?(Z|[-+][0-9]{2}:[0-9]{2})")
});

/// A range is charged for only once it is made.
const MAX_RANGE: usize = 10_000;

type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

pub static ENVIRONMENT: LazyLock<Arc<Env>> =
    LazyLock::new(|| Arc::new(build().expect("no two of the libraries declare the same overload")));

fn build() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib();
    env.add_extension(extensions::strings)?;
    env.add_extension(extensions::sets)?;
    env.add_extension(extensions::network)?;
    env.add_extension(extensions::two_var_comprehensions)?;
    env.add_library(Lists::default().with_max_range_size(MAX_RANGE as _))?;
    env.add_extension(cost::register)?;
    env.add_overload(GO_DOUBLE, GO_DOUBLE, vec![DYN_TYPE], go_double)?;
    env.add_overload(FORMAT_ARGUMENTS, FORMAT_ARGUMENTS, vec![LIST_TYPE], format_arguments)?;
    env.add_overload(GO_DURATION, GO_DURATION, vec![DYN_TYPE], |operands| checked(operands, "duration", &DURATION))?;
    env.add_overload(GO_TIMESTAMP, GO_TIMESTAMP, vec![DYN_TYPE], |operands| {
        checked(operands, "timestamp", &TIMESTAMP)
    })?;
    // The crate has these names for strings, so their absence for lists would show only on a token.
    env.add_member_overload("indexOf", "list.indexOf", LIST_TYPE, vec![DYN_TYPE], |operands| {
        Ok(CowVal::owned(CelInt::from(positions(&operands).first().copied().unwrap_or(-1))))
    })?;
    env.add_member_overload("lastIndexOf", "list.lastIndexOf", LIST_TYPE, vec![DYN_TYPE], |operands| {
        Ok(CowVal::owned(CelInt::from(positions(&operands).pop().unwrap_or(-1))))
    })?;
    Ok(env)
}

fn elements<'b, 'v>(list: &'b (dyn Val + 'v)) -> impl Iterator<Item = &'b (dyn Val + 'v)> {
    let mut items = list.as_iterable().map(|list| list.iter());
    std::iter::from_fn(move || items.as_mut()?.next())
}

fn positions(operands: &[CowVal]) -> Vec<i64> {
    let [list, wanted] = operands else { return Vec::new() };
    (0..).zip(elements(list.as_ref())).filter(|(_, item)| item.equals(wanted.as_ref())).map(|(at, _)| at).collect()
}

fn format_arguments<'b, 'v>(mut operands: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let list = operands.pop().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    let is_plain =
        |item: &dyn Val| matches!(item.get_type().kind(), Kind::String | Kind::Int | Kind::UInt | Kind::Boolean);
    if !elements(list.as_ref()).all(is_plain) {
        return Err(ExecutionError::function_error("format", "it takes only strings, integers and booleans"));
    }
    Ok(list)
}

fn syntax(pattern: &str) -> Regex {
    Regex::new(&format!("^({pattern})$")).expect("the pattern is valid")
}

fn checked<'b, 'v>(mut operands: Vec<CowVal<'b, 'v>>, function: &str, syntax: &Regex) -> Outcome<'b, 'v> {
    let value = operands.pop().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    if value.downcast_ref::<CelString>().is_some_and(|text| !syntax.is_match(text.inner())) {
        return Err(ExecutionError::function_error(function, "the text is malformed"));
    }
    Ok(value)
}

fn go_double<'b, 'v>(mut operands: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let value = operands.pop().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    let text = value.downcast_ref::<CelDouble>().map(|number| go_format(*number.inner()));
    Ok(text.map_or(value, |text| CowVal::owned(CelString::from(text))))
}

/// Go's `%g`.
fn go_format(number: f64) -> String {
    let scientific = format!("{number:e}");
    match scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) if !(-4..6).contains(&exponent) => format!("{digits}e{exponent:+03}"),
        None if number.is_infinite() => if number > 0.0 { "+Inf" } else { "-Inf" }.into(),
        _ => number.to_string(),
    }
}
