//! The CLI and kubectl are given the same kubeconfigs, and must both refuse each, or sign in as the same user.

mod cases;
mod requests;
mod signing_in;
