//! Certificates: issuing them, and reading bundles of them.
//!
//! Each half has a `Certificate` of its own. That of [`bundle`] takes whatever CA a user brings, and
//! sorts by digest. That of [`issue`] is read for its role and names, and knows when to renew it.

pub mod bundle;
pub mod credentials;
pub mod issue;
pub mod mtls;
mod pem;
