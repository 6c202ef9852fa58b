//! Bounds the life of a stream whose server has stopped reading.
//!
//! With half-close on, Envoy reports no close of a connection that backpressure keeps it from reading. So a
//! caller that has gone, or a stream that was reset, would hold its buffers until the server reads again.

use std::cell::Cell;

use crate::filter::Connection;

/// Ticks of one second. The caller may still be there, so this is far longer than a busy server pauses.
pub const STALL_TICKS: u32 = 3600;

/// Counts the ticks for which the connection has not been read, and has carried no data either way.
#[derive(Default)]
pub struct StallTimer(Cell<u32>);

impl StallTimer {
    /// Call it once data has been passed on, which is when backpressure sets in.
    pub fn on_data(&self, connection: &dyn Connection) {
        self.0.set(0);
        if !connection.is_reading() {
            connection.start_timer();
        }
    }

    pub fn on_tick(&self, connection: &dyn Connection) {
        self.0.set(if connection.is_reading() { 0 } else { self.0.get() + 1 });
        if self.0.get() >= STALL_TICKS {
            connection.close();
        }
    }
}
