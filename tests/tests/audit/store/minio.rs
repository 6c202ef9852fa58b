//! A real S3 server on loopback, with one bucket that has Object Lock.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use object_store::aws::{AwsAuthorizer, AwsCredential};
use serde_json::Value;
use sha2::{Digest, Sha256};
use spokegate_tests::{Client, HttpResponse, Process, Sandbox, tools};

pub const BUCKET: &str = "audit";
pub const KEY_ID: &str = "gateway";
pub const SECRET_KEY: &str = "a-key-for-this-test";

const RETENTION: &str = "<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled><Rule><DefaultRetention>\
                         <Mode>COMPLIANCE</Mode><Days>1</Days></DefaultRetention></Rule></ObjectLockConfiguration>";

pub struct Minio {
    pub address: SocketAddr,
    process: Process,
}

impl Minio {
    pub async fn start(sandbox: &Sandbox) -> Result<Self> {
        let address = sandbox.free_address()?;
        let args = [
            "server".into(),
            format!("--address={address}"),
            format!("--console-address={}", sandbox.free_address()?),
            format!("--certs-dir={}", sandbox.path("minio-certs").display()),
            sandbox.path("minio").display().to_string(),
        ];
        let process = sandbox.process("minio", &tools::client_file("bin/minio")?, args);
        process.set_env("MINIO_ROOT_USER", KEY_ID);
        process.set_env("MINIO_ROOT_PASSWORD", SECRET_KEY);
        for switch in ["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"] {
            process.set_env(switch, "off");
        }
        // It allocates much less.
        process.set_env("MINIO_CI_CD", "on");
        process.start()?;
        let minio = Self { address, process };
        let create = || async { minio.call("PUT", "", "").await?.success().map(drop) };
        minio.process.wait_for("has made the bucket", create).await?;
        minio.call("PUT", "?object-lock=", RETENTION).await?.success()?;
        Ok(minio)
    }

    /// `target` follows the bucket's name.
    pub async fn call(&self, method: &str, target: &str, body: &'static str) -> Result<HttpResponse> {
        let target = format!("/{BUCKET}{target}");
        let mut request = http::Request::builder().method(method).uri(format!("http://{}{target}", self.address));
        if method == "PUT" {
            request = request.header("x-amz-bucket-object-lock-enabled", "true");
            request = request.header("x-amz-checksum-sha256", BASE64_STANDARD.encode(Sha256::digest(body)));
        }
        let mut request = request.body(Bytes::from(body).into())?;
        let credential = AwsCredential { key_id: KEY_ID.into(), secret_key: SECRET_KEY.into(), token: None };
        AwsAuthorizer::new(&credential, "s3", "us-east-1").try_authorize(&mut request, None)?;
        let call = Client::plain(self.address).request(method, target).body(body);
        request.headers().iter().fold(call, |call, (name, value)| call.header(name.as_str(), value)).send().await
    }

    /// The key and the id of each version of each object.
    pub async fn versions(&self) -> Result<Vec<(String, String)>> {
        let list = self.call("GET", "?versions=", "").await?.success()?.text();
        anyhow::ensure!(list.contains("<IsTruncated>false"), "the list has more pages");
        let field =
            |version: &str, name: &str| Some(version.split_once(&format!("<{name}>"))?.1.split('<').next()?.into());
        let versions = list.split("<Version>").skip(1).map(|it| field(it, "Key").zip(field(it, "VersionId")));
        versions.collect::<Option<_>>().with_context(|| list.clone())
    }

    pub async fn records(&self, prefix: &str) -> Result<Vec<Value>> {
        let mut records = Vec::new();
        for (key, _) in self.versions().await?.iter().filter(|(key, _)| key.starts_with(&format!("{prefix}/records/")))
        {
            let batch = self.call("GET", &format!("/{}", key.replace('=', "%3D")), "").await?;
            for line in String::from_utf8(zstd::decode_all(&batch.success()?.body[..])?)?.lines() {
                records.push(serde_json::from_str(line)?);
            }
        }
        Ok(records)
    }
}
