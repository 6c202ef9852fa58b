//! The cost limit of one token's expressions.
//!
//! The `cel` crate bounds only iterations, and a single `replace` or `+` in a loop can fill the heap. So the compiler
//! passes each operand through one of these functions, which charge for its size. The result depends on no clock, so every
//! replica gives the same one.

use std::cell::Cell;

use cel::{
    DeclarationError, Env, ExecutionError,
    common::{
        types::{CelBytes, CelOptional, CelString, DYN_TYPE, Kind},
        value::{CowVal, Val},
    },
};

/// The API server's limit, in units of about the same size: one for each value, and for each 10 bytes of text.
pub const LIMIT: u64 = 1_000_000;
const BYTES_PER_UNIT: u64 = 10;

/// No CEL source can name a function that begins with `@`.
pub const CHARGE: &str = "@charge";
/// For the operands of a function whose work is the product of their lengths.
pub const CHARGE_SQUARED: &str = "@chargeSquared";

thread_local! {
    /// An overload gets no context, and an evaluation stays on its thread.
    static SPENT: Cell<u64> = const { Cell::new(0) };
}

/// `None` if it passed the limit, even where `||` has absorbed the error.
pub fn limited<T>(evaluate: impl FnOnce() -> T) -> Option<T> {
    SPENT.set(0);
    Some(evaluate()).filter(|_| SPENT.get() <= LIMIT)
}

pub fn register(env: &mut Env) -> Result<(), DeclarationError> {
    env.add_overload(CHARGE, CHARGE, vec![DYN_TYPE], |operands| charge(operands, size))?;
    env.add_overload(CHARGE_SQUARED, CHARGE_SQUARED, vec![DYN_TYPE], |operands| {
        charge(operands, |value| size(value).saturating_add(length(value).saturating_pow(2)))
    })
}

fn charge<'b, 'v>(
    mut operands: Vec<CowVal<'b, 'v>>,
    cost: fn(&dyn Val) -> u64,
) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let value = operands.pop().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    if SPENT.get() <= LIMIT {
        SPENT.set(SPENT.get().saturating_add(cost(value.as_ref())));
    }
    if SPENT.get() <= LIMIT { Ok(value) } else { Err(ExecutionError::Interrupted) }
}

/// The units of a text, or the number of elements.
fn length(value: &dyn Val) -> u64 {
    let text = value.downcast_ref::<CelString>().map(|text| text.inner().len());
    match text.or_else(|| value.downcast_ref::<CelBytes>().map(|bytes| bytes.inner().len())) {
        Some(bytes) => bytes as u64 / BYTES_PER_UNIT,
        None => value.as_sizer().map_or(0, |sizer| sizer.size().inner().unsigned_abs()),
    }
}

/// The units of a value with all that it holds.
fn size(value: &dyn Val) -> u64 {
    if let Some(inner) = value.downcast_ref::<CelOptional>().and_then(CelOptional::inner) {
        return 1 + size(inner);
    }
    let Some(iterable) = value.as_iterable() else { return 1 + length(value) };
    let map = value.as_indexer().filter(|_| value.get_type().kind() == Kind::Map);
    let (mut items, mut total) = (iterable.iter(), 1);
    while let Some(item) = items.next() {
        total += size(item) + map.and_then(|map| map.get(item).ok()).map_or(0, |value| size(value.as_ref()));
    }
    total
}
