//! Which answers are compressed, and that the caller cannot tell.

use std::io::Read;

use anyhow::Result;
use flate2::read::GzDecoder;
use serde_json::json;
use spokegate_tests::*;

use crate::fixture::{DEMO, SERVICE, SLOW, Spoke, TEXT_BYTES, object, text};

#[tokio::test]
async fn only_listed_reads_are_compressed_and_the_caller_gets_the_servers_answer() -> Result<()> {
    let spoke = Spoke::join("listed", SLOW).await?;
    spoke.until_compressed(true).await?;
    for (path, expected) in [
        ("/openapi/v3/api/v1".into(), true),
        (format!("{DEMO}/pods"), true),
        (format!("{DEMO}/%70ods/large"), true),
        (format!("{DEMO}/limitranges"), true),
        (format!("{DEMO}/secrets"), false),
        (format!("{DEMO}/%73ecrets/large?a=/api/v1/pods"), false),
        (format!("{DEMO}/configmaps"), false),
        (format!("{DEMO}/pods/large%2Fstatus"), false),
    ] {
        let call = spoke.get(&path).header("x-spokegate-compress", "deflate");
        assert_eq!(spoke.is_compressed(call).await?, expected, "{path}");
    }
    let alice = spoke.fleet.client().token(spoke.fleet.alice());
    let write = alice.request("PATCH", format!("/listed{DEMO}/pods/large?dryRun=All"));
    assert!(!spoke.is_compressed(write.header("content-type", "application/merge-patch+json").body("{}")).await?);
    assert!(spoke.is_compressed(alice.get(format!("/_fleet/only/listed{DEMO}/pods"))).await?);
    assert!(!spoke.is_compressed(alice.get(format!("/_fleet/only/listed{DEMO}/secrets"))).await?);

    // The Service sets the Envoys' headers on its answer.
    let from_service = || spoke.get(format!("{SERVICE}/text")).header("x-spokegate-compress", "deflate");
    assert!(eventually("the Service answers", || spoke.is_compressed(from_service())).await.is_ok_and(|it| !it));
    assert!(from_service().send().await?.text() == text());

    for client in [alice.clone(), alice.http2()] {
        for path in ["/openapi/v3/apis/apps/v1", "/api/v1", &format!("{DEMO}/pods/large")] {
            let direct = spoke.cluster.api.admin().get(path).send().await?;
            let ours = client.get(format!("/listed{path}")).send().await?;
            assert!(ours.success()?.body == direct.body && ours.trailers.is_empty(), "{path}");
            for name in ["etag", "vary", "content-type", "content-length", "content-encoding", "x-spokegate-deflated"] {
                assert_eq!(ours.header(name), direct.header(name), "{name} of {path}");
            }
        }
    }
    let gzipped = spoke.get(format!("{DEMO}/pods/large")).header("accept-encoding", "gzip").send().await?;
    assert_eq!(gzipped.header("content-encoding"), Some("gzip"));
    let mut json = String::new();
    GzDecoder::new(&gzipped.body[..]).read_to_string(&mut json)?;
    assert!(json.contains(&text()));
    spoke.fleet.kubectl("listed", spoke.fleet.alice()).run(["explain", "pod.spec"]).await?;
    echoes(&mut spoke.get(format!("{SERVICE}/")).upgrade("websocket").await?).await
}

#[tokio::test]
async fn no_event_waits_for_the_next_and_no_answer_refers_to_another() -> Result<()> {
    let spoke = Spoke::join("watched", SLOW).await?;
    spoke.until_compressed(true).await?;
    let (api, pod) = (&spoke.cluster.api, format!("{DEMO}/pods/watched"));
    // It fits deflate's window, and by itself shrinks only by half.
    let random: String = (0..625).map(|_| hex::encode(rand::random::<[u8; 16]>())).collect();
    api.apply(object("Pod", "watched", &random)).await?;
    let count = TEXT_BYTES / random.len() * 4;

    let mut watch = spoke.get(format!("{DEMO}/pods?watch=1&fieldSelector=metadata.name=watched")).stream().await?;
    assert_eq!(watch.next_json().await?["type"], "ADDED");
    let events = async {
        for number in (0..count).map(|number| number.to_string()) {
            api.patch(&pod, json!({"metadata": {"labels": {"number": number}}})).await?;
            assert_eq!(watch.next_json().await?["object"]["metadata"]["labels"]["number"], number);
        }
        Ok(())
    };
    let ((), bytes) = spoke.port.bytes_of(events).await?;
    assert!(bytes < count * random.len() / 5, "{bytes}");

    let reads = futures::future::try_join_all((0..count).map(|_| spoke.get(&pod).send()));
    let (answers, bytes) = spoke.port.bytes_of(reads).await?;
    assert!(answers.iter().all(|answer| answer.text().contains(&random)));
    assert!((count * random.len() / 2..count * random.len()).contains(&bytes), "{bytes}");
    Ok(())
}
