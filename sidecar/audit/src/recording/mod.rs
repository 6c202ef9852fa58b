//! Recorded sessions: asciicast v2, in parts that are written while the session lasts.

pub mod paths;
