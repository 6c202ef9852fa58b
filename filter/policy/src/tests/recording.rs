//! Which requests go to the recorder, what it is told, and what `required` refuses.

use proptest::{collection::vec, prelude::*, sample::select};
use spokegate_types::recording::{Channel, Mode, Recorder, Session};

use super::*;

const POD: &str = "/cluster1/api/v1/namespaces/demo/pods/web";
const UPGRADE: [(&str, &str); 2] = [ALICE, ("upgrade", "websocket")];

fn gateway(hub: Mode, spoke: Mode) -> Gateway {
    let mut gateway = Gateway::new();
    (gateway.hub.recording.mode, gateway.hub.recording.recorder) = (hub, Recorder::Present);
    gateway.spoke().recording = spoke;
    gateway
}

fn session(gateway: &mut Gateway, url: &str) -> Result<Option<Session>, u16> {
    let headers = gateway.through_hub(request(url, &UPGRADE))?;
    let encoded = headers.text("x-spokegate-session");
    assert_eq!(texts(&headers, ROUTE), [if encoded.is_some() { "recorder" } else { "agent" }]);
    Ok(encoded.map(|it| serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(it).unwrap()).unwrap()))
}

#[test]
fn the_stricter_of_the_two_modes_holds() {
    let modes = [Mode::Off, Mode::BestEffort, Mode::Required];
    for (hub, spoke) in modes.into_iter().flat_map(|hub| modes.map(|spoke| (hub, spoke))) {
        let (mut gateway, either) = (gateway(hub, spoke), |mode| hub == mode || spoke == mode);
        let expected = (either(Mode::BestEffort) || either(Mode::Required)).then_some(either(Mode::Required));
        assert_eq!(session(&mut gateway, &format!("{POD}/attach")).unwrap().map(|it| it.is_required), expected);
        assert_eq!(session(&mut gateway, &format!("{POD}/portforward")).is_err(), either(Mode::Required));
    }
}

#[test]
fn a_hub_that_cannot_record_refuses_with_the_cause_or_marks_the_record() {
    for (recorder, cause) in [(Recorder::NoStore, "audit.store"), (Recorder::NoFleetApi, "fleet.enabled")] {
        let decide = |mode| {
            let mut gateway = gateway(Mode::Off, mode);
            gateway.hub.recording.recorder = recorder;
            let mut engine = gateway.hub_engine();
            gateway.hub_servers.decide(&mut engine, request(&format!("{POD}/exec"), &UPGRADE), NOW)
        };
        assert!(decide(Mode::Required).outcome.is_err_and(|reply| reply.code == 403 && reply.body.contains(cause)));
        let Decision { outcome, audit, .. } = decide(Mode::BestEffort);
        assert!(outcome.is_ok() && audit.is_some_and(|it| it.contains("\"recordingMissed\":") && it.contains(cause)));
    }
}

#[test]
fn only_the_commands_of_kubectl_cp_without_a_tty_count_as_a_copy() {
    let archive = |command: &str, flags: &str| {
        let words: String = command.split(' ').map(|word| format!("&command={word}")).collect();
        session(&mut gateway(Mode::Required, Mode::Off), &format!("{POD}/exec?{flags}{words}"))
            .unwrap()
            .unwrap()
            .archive
    };
    let (input, output) = (Some(Channel::Stdin), Some(Channel::Stdout));
    for (command, flags, expected) in [
        ("tar -xmf - -C /data", "stdin=true", input),
        ("tar --no-same-permissions --no-same-owner -xmf -", "stdin=true&tty=false", input),
        ("tar cf - /data", "stdout=true", output),
        ("sh -c tar+cf+-+/data+|+tail+-c%2B512", "stdout=true", output),
        ("tar -xmf - -C /data", "stdin=true&tty=yes", None),
        ("tar -xmf - --to-command=sh", "stdin=true", None),
        ("tar cf - /data", "stdin=true", None),
        ("tar cf - --checkpoint-action=exec=sh", "stdout=true", None),
        ("tar cf - /data -I sh", "stdout=true", None),
        ("sh -c tar+cf+-+$(id)+|+tail+-c%2B1", "stdout=true", None),
        ("sh -c tar+cf+-+a+|+tail+-c%2B1%3Bid", "stdout=true", None),
        (&format!("tar cf - {} -I sh", "a".repeat(20_000)), "stdout=true", None),
    ] {
        assert_eq!(archive(command, flags), expected, "{command:.60}");
    }
}

#[test]
fn a_change_of_the_hubs_mode_ends_the_upgrades_that_it_forbids() {
    let mut gateway = gateway(Mode::Off, Mode::Off);
    let mut engine = gateway.hub_engine();
    gateway.hub_servers.decide(&mut engine, alice(), NOW);
    for (stream, subresource) in [(2, "exec"), (3, "portforward"), (4, "proxy/socket")] {
        assert!(engine.on_request(stream, request(&format!("{POD}/{subresource}"), &UPGRADE), NOW).is_some());
    }
    (gateway.hub.recording.mode, gateway.hub.recording.allow_port_forward) = (Mode::Required, true);
    engine.configure(FilterConfig::Hub(gateway.hub.clone()));
    gateway.hub_servers.serve(&mut engine, NOW + Duration::from_secs(2));
    assert_eq!(gateway.hub_servers.ended.iter().map(|it| it.stream).collect::<Vec<_>>(), [2, 4]);
}

/// Percent-encodes the bytes that `choices` picks.
fn spelt(path: &str, choices: &[bool]) -> String {
    let spell = |(byte, encode): (u8, &bool)| if *encode { format!("%{byte:02x}") } else { char::from(byte).into() };
    path.bytes().zip(choices.iter().cycle()).map(spell).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_spelling_of_a_path_gets_a_command_past_required(
        (path, plain, upgrade) in select(vec![
            ("api/v1/namespaces/{}/pods/{}/exec", Err(403), Ok(true)),
            ("api/v1/namespaces/{}/pods/{}/attach/", Err(403), Ok(true)),
            ("api//v1/./namespaces/{}/pods/{}/exec", Err(403), Ok(true)),
            ("api/v1/namespaces/{}/pods/{}/log/../exec", Err(403), Err(403)),
            ("api/v1/namespaces/{}/pods/{}/proxy", Err(403), Err(403)),
            ("api/v1/nodes/https:{}:10250/proxy/run/{}/web/main", Err(403), Err(403)),
            ("api/v1/namespaces/{}/services/{}/proxy/run/demo/web/main", Err(403), Err(403)),
            ("apis/example.com/v1/clusters/{}/proxy/api/v1/nodes/{}/proxy/", Err(403), Err(403)),
            ("api/v1/namespaces/{}/services/{}/proxy/index.html", Ok(()), Err(403)),
            ("api/v1/namespaces/{}/pods/{}/log", Ok(()), Err(403)),
            ("api/v1/namespaces/{}/pods/{}", Ok(()), Err(403)),
        ]),
        name in "web|exec|proxy|pods|x{2000}",
        choices in vec(prop::bool::weighted(0.2), 1..30),
    ) {
        let url = format!("/cluster1/{}?stdout=1", spelt(&path.replace("{}", &name), &choices));
        let mut gateway = gateway(Mode::Off, Mode::Required);
        prop_assert_eq!(gateway.through_hub(request(&url, &[ALICE])).map(drop), plain);
        prop_assert_eq!(session(&mut gateway, &url).map(|it| it.is_some()), upgrade);
    }
}
