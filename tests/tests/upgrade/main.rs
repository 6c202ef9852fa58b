//! The last release, upgraded in place to this commit.
