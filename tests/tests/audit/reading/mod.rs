//! `spokegate audit`, `sessions` and `streams`, and the hub RBAC rights that they need.

mod records;
mod sessions;
mod streams;
