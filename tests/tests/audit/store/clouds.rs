//! The fleet API alone, and mocks of the clouds that have no server to test with. Each is given a credential and an
//! endpoint, so that no metadata server is asked.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{Authority, Chart, RecordedRequest, Recorder, Sandbox, full, tools};

const RECORD: &str = "{\"time\":\"2027-01-05T09:30:12.104Z\",\"stage\":\"end\",\"id\":\"a\"}\n";

/// The first upload, over TLS with a private CA.
async fn upload(mut audit: Value, env: (&str, &str)) -> Result<RecordedRequest> {
    let (sandbox, authority) = (Sandbox::new(None)?, Authority::new("store")?);
    let server = Recorder::https(&authority.server(&["127.0.0.1"])?)?;
    server.respond("/", |_| async { http::Response::builder().header("etag", "1").body(full("")).unwrap() });
    audit["endpoint"] = json!(format!("https://{}", server.address));
    audit["certificateAuthority"] = json!(authority.pem);
    let manifests = Chart::Hub.render("spokegate", &json!({"audit": audit})).await?;
    fs::create_dir_all(sandbox.path("spool/records"))?;
    fs::write(sandbox.path("spool/records/0000000000001.jsonl"), RECORD)?;
    let args = [
        "fleet-api".into(),
        format!("--config={}", sandbox.file("config.yaml", manifests.config()?)?.display()),
        format!("--socket-dir={}", sandbox.path("sockets").display()),
        format!("--spool-dir={}", sandbox.path("spool").display()),
        format!("--health-address={}", sandbox.free_address()?),
    ];
    let fleet_api = sandbox.process("fleet-api", &tools::sidecar()?, args);
    fleet_api.set_env(env.0, env.1);
    fleet_api.start()?;
    let request = fleet_api.wait_for("uploads", || async { server.last("jsonl").context("no upload") }).await?;
    ensure!(fleet_api.terminate().await.is_ok());
    let path = request.target.replace("%2F", "/").replace("%3D", "=").replace("%2D", "-");
    ensure!(request.method == "PUT" && path.contains("/audit/hub/records/v1/date=2027-01-05/hour=09/"), "{path}");
    Ok(request)
}

#[tokio::test]
async fn an_upload_to_google_cloud_storage_only_creates() -> Result<()> {
    let key = json!({"private_key": "", "private_key_id": "", "client_email": "", "disable_oauth": true}).to_string();
    let request = upload(json!({"store": "gs://audit/hub"}), ("GOOGLE_SERVICE_ACCOUNT_KEY", &key)).await?;
    assert_eq!(request.header("x-goog-if-generation-match"), Some("0"));
    Ok(())
}

#[tokio::test]
async fn an_upload_to_azure_only_creates() -> Result<()> {
    let audit = json!({"store": "az://audit/hub", "azure": {"account": "acme"}});
    let request = upload(audit, ("AZURE_STORAGE_ACCOUNT_KEY", "YS1rZXk=")).await?;
    assert_eq!(request.header("if-none-match"), Some("*"));
    ensure!(request.header("authorization").is_some_and(|value| value.starts_with("SharedKey acme:")));
    Ok(())
}
