//! `spokegate audit`, `sessions` and `streams`, and the hub RBAC rights that they need.

mod person;
mod records;
mod sessions;
mod streams;
