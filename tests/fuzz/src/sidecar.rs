//! The sidecar's parsers.

use std::time::{Duration, SystemTime};

use rustls::{ClientConfig, ClientConnection, RootCertStore, crypto::aws_lc_rs};
use spokegate_pki::{bundle::Bundle, issue::CertificateAuthority};
use spokegate_services::Identifiers;
use spokegate_storage::join_bundle::JoinBundle;
use time::OffsetDateTime;

use crate::{Target, bytes};

pub const IDENTIFIERS: Target = Target {
    name: "identifiers",
    seeds: || bytes(&["host=a.b&ipv4=192.0.2.1&ipv6=fd00%3A%3A1&cidr=192.0.2.0%2F24&uid=u&default-route=true"]),
    run: |input| {
        let Ok(read) = String::from_utf8_lossy(input).parse::<Identifiers>() else { return false };
        assert_eq!(read.to_string().parse::<Identifiers>().ok(), Some(read));
        true
    },
};

pub const ALLOWLIST: Target = Target {
    name: "allowlist",
    seeds: || {
        bytes(&[
            "- namespace: n # c\n  service: s\n  port: \"80\"\n  access: open\n- {namespace: n, service: t, methods: [get]}\n",
            "\u{feff}---\r\n[{\"namespace\": \"n\", \"service\": \"s\", \"pathPrefixes\": [\"/a\"], \"protocol\": \"http\"}]",
            "- &a\n  namespace: n\n  service: s\n  ca: |\n    x\n- <<: *a\n  port: ui\n",
        ])
    },
    run: |input| {
        let entries = spokegate_services::fuzz::allowlist(input);
        let is_label = spokegate_types::names::is_label;
        assert!(entries.iter().all(|entry| is_label(&entry.namespace) && is_label(&entry.service)));
        !entries.is_empty()
    },
};

fn ca_pem() -> String {
    let authority = CertificateAuthority::generate("fuzz", SystemTime::now(), Duration::from_secs(86_400));
    authority.expect("a CA can be made").certificate().pem()
}

pub const PEM: Target = Target {
    name: "pem",
    seeds: || bytes(&[&ca_pem(), &format!("\u{feff}# a\r\n  {}", ca_pem().replace('\n', "\r\n  "))]),
    run: |input| {
        let now = OffsetDateTime::now_utc();
        let Ok(reading) = Bundle::read(input, now) else { return false };
        let clean = reading.bundle.to_pem();
        assert!(
            clean.is_empty() || Bundle::read(clean.as_bytes(), now).is_ok_and(|again| again.bundle.to_pem() == clean)
        );
        true
    },
};

fn client_hello() -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions()?.with_root_certificates(RootCertStore::empty());
    let mut hello = Vec::new();
    ClientConnection::new(config.with_no_client_auth().into(), "one.test".try_into()?)?.write_tls(&mut hello)?;
    Ok(hello)
}

/// What comes first on a connection: a ClientHello, or a PROXY header.
pub const HANDSHAKE: Target = Target {
    name: "handshake",
    seeds: || {
        let version_2 = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x07\xc0\0\x02\x01\0\x01\0\x02";
        vec![client_hello().expect("rustls starts"), b"PROXY TCP4 192.0.2.7 192.0.2.1 1 2\r\n".into(), version_2.into()]
    },
    run: |input| {
        let (hello, after_header) = (spokegate_tunnel::fuzz::hello(input), spokegate_tunnel::fuzz::proxy_header(input));
        assert!(hello.as_ref().is_none_or(|replayed| input.starts_with(replayed)));
        assert!(after_header.as_ref().is_none_or(|rest| rest.len() < input.len()));
        hello.is_some() || after_header.is_some()
    },
};

/// Control messages, and the join bundle.
pub const CONTROL: Target = Target {
    name: "control",
    seeds: || {
        let config_update = serde_json::json!({
            "version": 1, "digest": "d", "trust": [ca_pem()], "addresses": ["hub:8091", "[fd00::1]:1"], "tunnelled": true,
            "directive": {"services": [{"namespace": "n"}], "apiServerHosts": ["one"]}, "certificate": ca_pem(),
        });
        let status =
            r#"{"version":1,"agentVersion":"1","signingRequest":"r","clock":"2027-01-01T00:00:00Z","problems":["p"]}"#;
        bytes(&[&config_update.to_string(), status])
    },
    run: |input| spokegate_control::fuzz::control(input) | JoinBundle::decode(input).is_ok(),
};
