//! `spokegate audit`, and what `sessions` and `streams` share with it.

mod answer;
mod command;
mod table;
mod terms;

pub(crate) use answer::{Answer, Next, conclude};
pub(crate) use command::{Args, run};
pub(crate) use table::{Table, cell};
pub(crate) use terms::{Period, Who, url};
