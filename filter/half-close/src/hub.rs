//! The filter between a caller and the hub's HTTP connection manager. It frames nothing until the wasm filter marks
//! the connection in filter state, which neither a caller nor a response body can do.

use std::cell::Cell;

use spokegate_frame::{self as frame, Decoder};

use crate::{
    early_eof::EarlyEof,
    filter::{Connection, Filter, HttpStream, Status},
    informational,
    stall::StallTimer,
};

/// The idle timeout of a half-closed stream, in ticks of one second. Long enough for a slow reader to drain the buffers
/// along the path, whose progress this filter cannot see.
pub const IDLE_TICKS: u32 = 300;

#[derive(Default)]
pub struct Hub {
    is_framed: Cell<bool>,
    from_upstream: Cell<Decoder>,
    downstream_has_ended: Cell<bool>,
    idle_ticks: Cell<u32>,
    stall: StallTimer,
    early_eof: EarlyEof,
}

impl Hub {
    fn both_have_ended(&self) -> bool {
        self.downstream_has_ended.get() && self.from_upstream.get().has_ended()
    }

    fn on_end(&self, connection: &dyn Connection) {
        connection.start_timer();
        // Envoy would close before the agent has the caller's last bytes, or give a slow caller one second
        // for the server's. `on_tick` closes in its place.
        if self.both_have_ended() {
            connection.disable_close();
        }
    }

    fn send_frames(&self, connection: &dyn Connection, data: &[u8], end: bool) {
        self.idle_ticks.set(0);
        let mut frames = Vec::new();
        frame::encode(data, end, &mut frames);
        if end {
            self.downstream_has_ended.set(true);
            self.on_end(connection);
        }
        connection.inject_read(&frames, false);
        self.stall.on_data(connection);
    }
}

impl Filter for Hub {
    fn on_new_connection(&self, connection: &dyn Connection) {
        connection.set_half_close(true);
    }

    fn on_read(&self, connection: &dyn Connection, end: bool) -> Status {
        if !self.is_framed.get() {
            return self.early_eof.on_read(connection, end);
        }
        self.send_frames(connection, &connection.take_read(), end);
        Status::StopIteration
    }

    fn on_write(&self, connection: &dyn Connection, end: bool) -> Status {
        if !self.is_framed.get() {
            // The mark is set on the headers of the 101, which the codec then writes by themselves.
            if connection.http_stream().is_some() {
                self.is_framed.set(true);
                connection.set_half_close(true);
                return Status::Continue;
            }
            self.early_eof.on_write(connection);
            return informational::on_write(connection, end);
        }
        self.idle_ticks.set(0);
        self.stall.on_data(connection);
        let mut decoder = self.from_upstream.get();
        let data = decoder.decode(&connection.take_write());
        self.from_upstream.set(decoder);
        if decoder.has_ended() {
            self.on_end(connection);
        }
        connection.inject_write(&data, decoder.has_ended());
        Status::StopIteration
    }

    fn on_tick(&self, connection: &dyn Connection) {
        if !self.is_framed.get() {
            return self.early_eof.on_tick(connection);
        }
        if self.early_eof.take() {
            self.send_frames(connection, &[], true);
        }
        if !self.downstream_has_ended.get() && !self.from_upstream.get().has_ended() {
            return self.stall.on_tick(connection);
        }
        self.idle_ticks.update(|ticks| ticks + 1);
        // The agent ends the HTTP stream when the server has the caller's last byte.
        let is_delivered =
            self.both_have_ended() && connection.http_stream() == Some(HttpStream::Ended) && connection.is_flushed();
        if is_delivered || self.idle_ticks.get() >= IDLE_TICKS {
            connection.close();
        }
    }
}
