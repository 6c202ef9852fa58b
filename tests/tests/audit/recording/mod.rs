//! Recorded sessions, and trust rule 17. The API server and the clients are real, and the kubelet is a stand-in.

mod clients;
mod failures;
mod fixture;
mod relay;
mod required;
