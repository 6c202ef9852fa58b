//! The recorder's decoders. The first byte of an input says how the rest is split, and which side sent it.

use spokegate_fleet_api::recorder::fuzz;

use crate::Target;

pub const WEBSOCKET: Target = Target {
    name: "recorder-websocket",
    seeds: || {
        let seeds: [&[u8]; 4] = [
            b"\x00\x82\x84\x01\x02\x03\x04\x01nq\x0e\x89\x80mask",
            b"\x02\x82\x99\0\0\0\0\x04{\"Width\":80,\"Height\":24}",
            b"\x80\x02\x7e\x00\x03\x01\xe2\x82\x8a\x00\x80\x02\xac\xff",
            b"\x81\x81\x091aGVsbG8=",
        ];
        seeds.map(Vec::from).into()
    },
    run: fuzz::websocket,
};

pub const SPDY: Target = Target {
    name: "recorder-spdy",
    seeds: || {
        let seeds: [&[u8]; 2] = [
            // Two streams, whose header blocks are stored and not compressed, then input and a PING.
            b"\x00\x80\x03\x00\x01\x00\x00\x00\x31\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00x\x01\x00\x1b\x00\xe4\
              \xff\x00\x00\x00\x01\x00\x00\x00\x0astreamtype\x00\x00\x00\x05stdin\x00\x00\x00\xff\xff\x80\x03\x00\
              \x01\x00\x00\x00\x30\x00\x00\x00\x03\x00\x00\x00\x00\x00\x00\x00\x1c\x00\xe3\xff\x00\x00\x00\x01\x00\
              \x00\x00\x0astreamtype\x00\x00\x00\x06resize\x00\x00\x00\xff\xff\x00\x00\x00\x01\x00\x00\x00\x02l\
              s\x80\x03\x00\x06\x00\x00\x00\x04\x00\x00\x00\x01",
            b"\x82\x80\x03\x00\x02\0\0\0\x04\0\0\0\x01\0\0\0\x01\x01\0\0\x03a\xc3\xa4",
        ];
        seeds.map(Vec::from).into()
    },
    run: fuzz::spdy,
};
