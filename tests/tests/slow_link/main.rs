//! A cluster behind a slow link: what is compressed, what the hub inflates, and what waits for what. The tests count
//! bytes on the link.

mod answers;
mod fixture;
mod latency;
mod limits;
mod switch;
