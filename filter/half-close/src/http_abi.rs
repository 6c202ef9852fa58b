//! The subset of Envoy's ABI for HTTP filters that [`crate::compression`] uses. Check `abi.h` when the image's Envoy
//! changes.
#![allow(unsafe_code)]

use std::{ffi::c_void, ptr};

use crate::{
    abi::{Buffer, exports},
    compression::{Error, Filter, Headers, Role, Stream},
};

/// Of `http_header_type`.
const REQUEST_HEADERS: u32 = 0;
const RESPONSE_HEADERS: u32 = 2;
/// Of `http_body_type`.
const RECEIVED_RESPONSE_BODY: u32 = 2;
/// Of `http_filter_stream_reset_reason`.
const LOCAL_RESET: u32 = 0;
/// Of `log_level`.
const WARN: u32 = 3;
/// Of the statuses of the callbacks for headers and trailers, and for a body.
const CONTINUE: u32 = 0;
const STOP_ITERATION: u32 = 1;
const STOP_ITERATION_NO_BUFFER: u32 = 3;

/// Envoy's side of one filter. It is used only within the callback that passed it.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Envoy(*mut c_void);

macro_rules! callbacks {
    ($($safety:ident $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        // SAFETY: the signatures are those of `abi.h`. The safe ones need only a live `Envoy`.
        unsafe extern "C" {$(
            #[link_name = concat!("envoy_dynamic_module_callback_", stringify!($name))]
            $safety fn $name($(_: $argument),*) $(-> $result)?;
        )*}
    };
}

callbacks! {
    unsafe http_get_header(Envoy, u32, Buffer, *mut Buffer, usize, *mut usize) -> bool;
    unsafe http_set_header(Envoy, u32, Buffer, Buffer) -> bool;
    safe http_get_body_chunks_size(Envoy, u32) -> usize;
    unsafe http_get_body_chunks(Envoy, u32, *mut Buffer) -> bool;
    safe http_drain_body(Envoy, u32, usize) -> bool;
    unsafe http_append_body(Envoy, u32, Buffer) -> bool;
    unsafe http_filter_reset_stream(Envoy, u32, Buffer);
    unsafe log(u32, Buffer);
}

impl Stream for Envoy {
    fn header(&self, of: Headers, name: &str) -> Option<Vec<u8>> {
        let map = match of {
            Headers::Request => REQUEST_HEADERS,
            Headers::Response => RESPONSE_HEADERS,
        };
        let mut value = Buffer::NULL;
        // SAFETY: the count may be null, and the value is copied before the headers can change.
        unsafe {
            http_get_header(*self, map, Buffer::of(name.as_bytes()), &raw mut value, 0, ptr::null_mut())
                .then(|| value.bytes().to_vec())
        }
    }

    fn set_response_header(&self, name: &str, value: Option<&[u8]>) {
        let value = value.map_or(Buffer::NULL, Buffer::of);
        // SAFETY: Envoy copies both before it returns, and removes the header for a null value.
        unsafe { http_set_header(*self, RESPONSE_HEADERS, Buffer::of(name.as_bytes()), value) };
    }

    fn take_body(&self) -> Vec<u8> {
        let mut chunks = vec![Buffer::NULL; http_get_body_chunks_size(*self, RECEIVED_RESPONSE_BODY)];
        // SAFETY: there is room for every chunk, and they are copied before the drain.
        let body = unsafe {
            http_get_body_chunks(*self, RECEIVED_RESPONSE_BODY, chunks.as_mut_ptr());
            chunks.iter().map(|chunk| chunk.bytes()).collect::<Vec<_>>().concat()
        };
        http_drain_body(*self, RECEIVED_RESPONSE_BODY, body.len());
        body
    }

    fn put_body(&self, chunk: &[u8]) {
        // SAFETY: Envoy copies the data before it returns.
        unsafe { http_append_body(*self, RECEIVED_RESPONSE_BODY, Buffer::of(chunk)) };
    }
}

/// Runs one step of the filter, and gives Envoy its status. An error resets the stream.
fn run(envoy: Envoy, filter: *mut Filter, stop: u32, step: impl FnOnce(&mut Filter) -> Result<(), Error>) -> u32 {
    // SAFETY: Envoy passes the filter that it was given. A reset may destroy that, so no reference outlives `step`.
    let Some(Err(error)) = unsafe { filter.as_mut() }.map(step) else { return CONTINUE };
    let id = envoy.header(Headers::Request, "audit-id").unwrap_or_default();
    let line = format!("cut the compressed answer with the Audit-ID {}: {error}", id.escape_ascii());
    // SAFETY: Envoy copies both texts before it returns.
    unsafe {
        log(WARN, Buffer::of(line.as_bytes()));
        http_filter_reset_stream(envoy, LOCAL_RESET, Buffer::of(b"compression"));
    }
    stop
}

exports! {
    fn http_filter_config_new(_: *mut c_void, name: Buffer, _: Buffer) -> Option<&'static Role> {
        // SAFETY: Envoy keeps the name for the length of this call.
        match unsafe { name.bytes() } {
            b"deflate" => Some(&Role::Agent),
            b"inflate" => Some(&Role::Hub),
            _ => None,
        }
    }

    fn http_filter_config_destroy(_: &Role) {}

    fn http_filter_new(role: &Role, _: Envoy) -> Box<Filter> {
        Box::new(Filter::AwaitingRequest(*role))
    }

    fn http_filter_request_headers(envoy: Envoy, filter: *mut Filter, _: bool) -> u32 {
        run(envoy, filter, STOP_ITERATION, |filter| {
            filter.on_request_headers(&envoy);
            Ok(())
        })
    }

    fn http_filter_response_headers(envoy: Envoy, filter: *mut Filter, end: bool) -> u32 {
        run(envoy, filter, STOP_ITERATION, |filter| filter.on_response_headers(&envoy, end))
    }

    fn http_filter_response_body(envoy: Envoy, filter: *mut Filter, end: bool) -> u32 {
        run(envoy, filter, STOP_ITERATION_NO_BUFFER, |filter| filter.on_response_body(&envoy, end))
    }

    fn http_filter_response_trailers(envoy: Envoy, filter: *mut Filter) -> u32 {
        run(envoy, filter, STOP_ITERATION, |filter| filter.on_response_end())
    }

    fn http_filter_destroy(_: Option<Box<Filter>>) {}
}

/// Envoy requires these of every HTTP filter. They take no argument, which the C calling convention allows.
macro_rules! ignored {
    ($($name:ident)*) => {
        exports! {$(fn $name() -> u32 { CONTINUE })*}
    };
}

ignored! {
    http_filter_request_body http_filter_request_trailers http_filter_local_reply http_filter_stream_complete
    http_filter_downstream_above_write_buffer_high_watermark http_filter_downstream_below_write_buffer_low_watermark
    http_filter_scheduled http_filter_config_scheduled http_filter_http_callout_done
    http_filter_http_stream_headers http_filter_http_stream_data http_filter_http_stream_trailers
    http_filter_http_stream_complete http_filter_http_stream_reset
}
