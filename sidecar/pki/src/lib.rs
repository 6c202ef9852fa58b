//! Certificates: issuing them, and reading bundles of them.
