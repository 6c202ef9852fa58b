//! Certificates: issuing them, and reading bundles of them.
//!
//! [`bundle::Certificate`] is any user-supplied certificate, ordered by digest. [`issue::IssuedCertificate`] has a
//! role, SANs and a renewal time.

pub mod bundle;
pub mod credentials;
pub mod issue;
pub mod mtls;
