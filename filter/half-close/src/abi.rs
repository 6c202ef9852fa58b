//! The subset of Envoy's dynamic module ABI that the network filters use. Check `abi.h` when the image's Envoy changes.
#![allow(unsafe_code)]

use std::{
    cell::OnceCell,
    ffi::{c_char, c_void},
    ptr, slice,
    sync::Arc,
};

use crate::{
    agent::Agent,
    filter::{Connection, Filter, HttpStream, Start, Status, start_of},
    hub::Hub,
    timer,
};

/// The filter state that the wasm filter sets (`half_close.rs`), and its value once the stream has ended.
const STATE_KEY: &[u8] = b"envoy.string";
const STATE_ENDED: &[u8] = b"ended";
/// `ConnectionCloseType::NoFlush`.
const NO_FLUSH: u32 = 1;

/// Envoy's side of one filter. Only Envoy makes one, and it outlives the `Instance` that holds it.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Envoy(*mut c_void);

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Buffer {
    start: *const u8,
    length: usize,
}

impl Buffer {
    pub const NULL: Self = Self { start: ptr::null(), length: 0 };

    pub fn of(bytes: &[u8]) -> Self {
        Self { start: bytes.as_ptr(), length: bytes.len() }
    }

    /// # Safety
    /// The memory must stay as it is while the result is in use.
    pub unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: the caller guarantees a buffer that is not empty. An empty one may be null.
        if self.length == 0 { &[] } else { unsafe { slice::from_raw_parts(self.start, self.length) } }
    }
}

macro_rules! callbacks {
    ($($safety:ident $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        // SAFETY: the signatures are those of `abi.h`. The safe ones need only a live `Envoy`.
        unsafe extern "C" {$(
            #[link_name = concat!("envoy_dynamic_module_callback_network_", stringify!($name))]
            $safety fn $name($(_: $argument),*) $(-> $result)?;
        )*}
    };
}

callbacks! {
    safe filter_get_read_buffer_chunks_size(Envoy) -> usize;
    safe filter_get_write_buffer_chunks_size(Envoy) -> usize;
    unsafe filter_get_read_buffer_chunks(Envoy, *mut Buffer) -> bool;
    unsafe filter_get_write_buffer_chunks(Envoy, *mut Buffer) -> bool;
    safe filter_drain_read_buffer(Envoy, usize) -> bool;
    safe filter_drain_write_buffer(Envoy, usize) -> bool;
    unsafe filter_inject_read_data(Envoy, Buffer, bool);
    unsafe filter_inject_write_data(Envoy, Buffer, bool);
    unsafe get_filter_state_typed(Envoy, Buffer, *mut Buffer) -> bool;
    safe filter_read_enabled(Envoy) -> bool;
    safe filter_enable_half_close(Envoy, bool);
    safe filter_disable_close(Envoy, bool);
    safe filter_set_buffer_limits(Envoy, u32);
    safe filter_above_high_watermark(Envoy) -> bool;
    safe filter_close(Envoy, u32);
    safe filter_scheduler_new(Envoy) -> *mut c_void;
    unsafe filter_scheduler_commit(*mut c_void, u64);
    unsafe filter_scheduler_delete(*mut c_void);
}

/// Has Envoy call `on_network_filter_scheduled` on the filter's own thread, if the filter still exists.
struct Scheduler(*mut c_void);

// SAFETY: Envoy's scheduler is made for other threads, and holds only a weak reference to the filter.
unsafe impl Send for Scheduler {}
// SAFETY: as above.
unsafe impl Sync for Scheduler {}

impl Scheduler {
    fn commit(&self) {
        // SAFETY: only `drop` deletes the scheduler.
        unsafe { filter_scheduler_commit(self.0, 0) }
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        // SAFETY: this is its one owner.
        unsafe { filter_scheduler_delete(self.0) }
    }
}

struct Instance {
    envoy: Envoy,
    filter: Box<dyn Filter>,
    tick: OnceCell<Arc<timer::Tick>>,
}

impl Instance {
    /// `read` must not change the buffer.
    fn with_chunks<T>(
        &self,
        count: extern "C" fn(Envoy) -> usize,
        list: unsafe extern "C" fn(Envoy, *mut Buffer) -> bool,
        read: impl FnOnce(&mut dyn Iterator<Item = &[u8]>) -> T,
    ) -> T {
        let mut chunks = vec![Buffer::of(&[]); count(self.envoy)];
        // SAFETY: there is room for every chunk, and no reference to one outlives `read`.
        unsafe {
            list(self.envoy, chunks.as_mut_ptr());
            read(&mut chunks.iter().map(|chunk| chunk.bytes()))
        }
    }

    fn take(
        &self,
        count: extern "C" fn(Envoy) -> usize,
        list: unsafe extern "C" fn(Envoy, *mut Buffer) -> bool,
        drain: extern "C" fn(Envoy, usize) -> bool,
    ) -> Vec<u8> {
        let bytes = self.with_chunks(count, list, |chunks| chunks.collect::<Vec<_>>().concat());
        drain(self.envoy, bytes.len());
        bytes
    }
}

impl Connection for Instance {
    fn peek_read(&self) -> Start {
        self.with_chunks(filter_get_read_buffer_chunks_size, filter_get_read_buffer_chunks, |it| start_of(it.flatten()))
    }

    fn peek_write(&self) -> Start {
        self.with_chunks(filter_get_write_buffer_chunks_size, filter_get_write_buffer_chunks, |it| {
            start_of(it.flatten())
        })
    }

    fn take_read(&self) -> Vec<u8> {
        self.take(filter_get_read_buffer_chunks_size, filter_get_read_buffer_chunks, filter_drain_read_buffer)
    }

    fn take_write(&self) -> Vec<u8> {
        self.take(filter_get_write_buffer_chunks_size, filter_get_write_buffer_chunks, filter_drain_write_buffer)
    }

    fn inject_read(&self, data: &[u8], end: bool) {
        // SAFETY: Envoy copies the data before it returns.
        unsafe { filter_inject_read_data(self.envoy, Buffer::of(data), end) }
    }

    fn inject_write(&self, data: &[u8], end: bool) {
        // SAFETY: Envoy copies the data before it returns.
        unsafe { filter_inject_write_data(self.envoy, Buffer::of(data), end) }
    }

    fn http_stream(&self) -> Option<HttpStream> {
        let mut value = Buffer::of(&[]);
        // SAFETY: the key is static, and the value lives until the running callback returns.
        let value =
            unsafe { get_filter_state_typed(self.envoy, Buffer::of(STATE_KEY), &raw mut value).then(|| value.bytes()) };
        Some(if value? == STATE_ENDED { HttpStream::Ended } else { HttpStream::Open })
    }

    fn is_reading(&self) -> bool {
        filter_read_enabled(self.envoy)
    }

    fn set_half_close(&self, enabled: bool) {
        filter_enable_half_close(self.envoy, enabled);
    }

    fn disable_close(&self) {
        filter_disable_close(self.envoy, true);
    }

    fn is_flushed(&self) -> bool {
        // The watermark is all that Envoy tells of its write buffer.
        filter_set_buffer_limits(self.envoy, 1);
        !filter_above_high_watermark(self.envoy)
    }

    fn close(&self) {
        filter_close(self.envoy, NO_FLUSH);
    }

    fn start_timer(&self) {
        self.tick.get_or_init(|| {
            let scheduler = Scheduler(filter_scheduler_new(self.envoy));
            let tick: Arc<timer::Tick> = Arc::new(move || scheduler.commit());
            timer::subscribe(&tick);
            tick
        });
    }
}

enum Role {
    Hub,
    Agent,
}

macro_rules! exports {
    ($(fn $name:ident $arguments:tt $(-> $result:ty)? $body:block)*) => {$(
        // SAFETY: Envoy looks these names up, and nothing else defines them. It passes back only the
        // pointers that it was given, on one thread, and destroys a filter after its last callback.
        #[unsafe(export_name = concat!("envoy_dynamic_module_on_", stringify!($name)))]
        extern "C" fn $name $arguments $(-> $result)? $body
    )*};
}

pub(crate) use exports;

exports! {
    fn program_init() -> *const c_char {
        if timer::start() { c"v0.2.0".as_ptr() } else { ptr::null() }
    }

    fn network_filter_config_new(_: *mut c_void, name: Buffer, _: Buffer) -> Option<&'static Role> {
        // SAFETY: Envoy keeps the name for the length of this call.
        match unsafe { name.bytes() } {
            b"hub" => Some(&Role::Hub),
            b"agent" => Some(&Role::Agent),
            _ => None,
        }
    }

    fn network_filter_config_destroy(_: &Role) {}

    fn network_filter_new(role: &Role, envoy: Envoy) -> Box<Instance> {
        let filter: Box<dyn Filter> = match role {
            Role::Hub => Box::<Hub>::default(),
            Role::Agent => Box::<Agent>::default(),
        };
        Box::new(Instance { envoy, filter, tick: OnceCell::new() })
    }

    fn network_filter_new_connection(_: Envoy, instance: &Instance) -> Status {
        instance.filter.on_new_connection(instance);
        Status::Continue
    }

    fn network_filter_read(_: Envoy, instance: &Instance, _: usize, end: bool) -> Status {
        instance.filter.on_read(instance, end)
    }

    fn network_filter_write(_: Envoy, instance: &Instance, _: usize, end: bool) -> Status {
        instance.filter.on_write(instance, end)
    }

    fn network_filter_scheduled(_: Envoy, instance: &Instance, _: u64) {
        instance.filter.on_tick(instance);
    }

    fn network_filter_event(_: Envoy, _: &Instance, _: u32) {}

    fn network_filter_destroy(_: Box<Instance>) {}
}
