//! Which trailers pass.

use proptest::prelude::*;

use super::*;
use crate::trailers;

const ORDINARY: &str = "grpc-(status|message)|x-rows|server-timing|content-digest|x-amz-checksum-[a-z]{1,5}";

fn kept(edits_of: fn(&Headers) -> Edits, names: &[&str]) -> Vec<String> {
    let sent = headers(&names.iter().map(|name| (*name, "x")).collect::<Vec<_>>());
    let edits = edits_of(&sent);
    edited(sent, edits).iter().map(|(name, _)| name.into()).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_request_trailer_carries_a_credential_an_identity_or_framing(
        refused in "(proxy-)?authorization|sec[-_]websocket[-_]protocol|forwarded|x[-_]forwarded[-_]proto|host|audit-id\
                    |(impersonate|x[-_](spokegate|remote|forwarded|envoy))[-_][a-z]{1,5}|content[-_]length|transfer[-_]encoding",
        ordinary in ORDINARY,
    ) {
        prop_assert_eq!(kept(trailers::of_request, &[&refused, &ordinary, &refused]), [ordinary.as_str()]);
    }

    #[test]
    fn no_response_trailer_acts_outside_the_prefix(
        refused in "set-cookie|location|refresh|alt-svc|clear-site-data|service-worker-allowed|nel|content-length",
        ordinary in ORDINARY,
    ) {
        prop_assert_eq!(kept(trailers::of_response, &[&refused, &ordinary, &refused]), [ordinary.as_str()]);
    }
}
