//! The filter between the agent's HTTP connection manager and a `tcp_proxy`, which can half-close the upstream
//! connection. It reads what the connection manager sends, and writes the server's response.

use std::cell::Cell;

use spokegate_frame::{self as frame, Decoder};

use crate::{
    filter::{Connection, Filter, Status},
    response::Response,
    stall::StallTimer,
};

#[derive(Default)]
pub struct Agent {
    response: Cell<Response>,
    from_downstream: Cell<Decoder>,
    stall: StallTimer,
}

impl Filter for Agent {
    fn on_read(&self, connection: &dyn Connection, end: bool) -> Status {
        let mut data = connection.take_read();
        let mut decoder = self.from_downstream.get();
        if !decoder.has_ended() {
            if self.response.get() == Response::Switched {
                data = decoder.decode(&data);
                self.from_downstream.set(decoder);
            }
            connection.inject_read(&data, decoder.has_ended());
        }
        // The connection manager closes when the stream has been reset, or the upgrade refused.
        if end {
            connection.close();
        } else {
            self.stall.on_data(connection);
        }
        Status::StopIteration
    }

    fn on_write(&self, connection: &dyn Connection, end: bool) -> Status {
        let (input, mut response) = (connection.take_write(), self.response.get());
        let (http, stream) = response.split(&input);
        self.response.set(response);
        self.stall.on_data(connection);
        match response {
            Response::Switched => {
                let mut out = http.to_vec();
                frame::encode(stream, end, &mut out);
                connection.inject_write(&out, false);
            }
            // The connection manager responds with 503.
            Response::Invalid => connection.inject_write(&[], true),
            _ => connection.inject_write(http, end),
        }
        Status::StopIteration
    }

    fn on_tick(&self, connection: &dyn Connection) {
        self.stall.on_tick(connection);
    }
}
