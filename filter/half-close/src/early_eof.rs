//! Answers a caller that sends one GET and then half-closes, as `nc` and `openssl s_client` do. Envoy would take the EOF
//! for a disconnect. A real disconnect looks the same, so the request goes on only for a few seconds.

use std::cell::Cell;

use crate::filter::{Connection, Start, Status};

/// How long the response may take to begin, in ticks of one second.
pub const RESPONSE_TICKS: u32 = 5;
/// This filter cannot see the end of a response, so it closes after this much silence.
pub const SILENT_TICKS: u32 = 2;
/// How long a slow reader has for what is buffered.
const FLUSH_TICKS: u32 = 60;

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    New,
    AwaitingResponse,
    /// The caller has half-closed.
    Ended {
        idle_ticks: u32,
        limit: u32,
    },
    /// Envoy handles an EOF as usual. Half-close would keep it from noticing a disconnect under backpressure.
    Off,
}

#[derive(Default)]
pub struct EarlyEof(Cell<State>);

impl EarlyEof {
    /// Half-close must be enabled before the first read, which may bring the EOF too.
    pub fn on_read(&self, connection: &dyn Connection, end: bool) -> Status {
        if self.0.get() == State::New {
            let start = connection.peek_read();
            if start.starts_with(b"GET ") || start.starts_with(b"HEAD ") {
                self.0.set(State::AwaitingResponse);
            } else {
                self.turn_off(connection);
            }
        }
        match self.0.get() {
            State::AwaitingResponse if end => {
                self.0.set(State::Ended { idle_ticks: 0, limit: RESPONSE_TICKS });
                connection.start_timer();
                // The codec takes an empty read for a disconnect.
                if connection.peek_read() == Start::default() { Status::StopIteration } else { Status::Continue }
            }
            State::Off if end => {
                connection.close();
                Status::StopIteration
            }
            _ => Status::Continue,
        }
    }

    pub fn on_write(&self, connection: &dyn Connection) {
        match self.0.get() {
            State::Ended { .. } => self.0.set(State::Ended { idle_ticks: 0, limit: SILENT_TICKS }),
            State::New | State::AwaitingResponse => self.turn_off(connection),
            State::Off => {}
        }
    }

    pub fn on_tick(&self, connection: &dyn Connection) {
        let State::Ended { idle_ticks, limit } = self.0.get() else { return };
        let idle_ticks = idle_ticks + 1;
        self.0.set(State::Ended { idle_ticks, limit });
        if idle_ticks >= FLUSH_TICKS || (idle_ticks >= limit && connection.is_flushed()) {
            connection.close();
        }
    }

    /// For a stream that has been upgraded: whether there is an EOF that it has yet to forward.
    pub fn take(&self) -> bool {
        matches!(self.0.replace(State::Off), State::Ended { .. })
    }

    fn turn_off(&self, connection: &dyn Connection) {
        self.0.set(State::Off);
        connection.set_half_close(false);
    }
}
