//! A merged watch. Each cluster has a follower, and one merger writes their events with the merged resourceVersion.

mod connection;
mod follower;
mod merger;
mod open;

pub use open::serve;
