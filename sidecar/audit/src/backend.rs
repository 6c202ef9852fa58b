//! Opens the store that `audit.store` names. Credentials come from the environment, by each cloud's own rules.

use std::{path::PathBuf, sync::Arc, time::Duration};

use object_store::{
    Certificate, ClientOptions, ObjectStore, RetryConfig,
    aws::{AmazonS3Builder, Checksum},
    azure::MicrosoftAzureBuilder,
    gcp::GoogleCloudStorageBuilder,
    local::LocalFileSystem,
    path::Path,
};
use spokegate_api::settings::Audit;
use url::Url;

/// The spool repeats an upload for as long as it takes, and a search should fail soon.
const RETRIES: usize = 2;
const RETRY_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// It does not quote the URL, which may hold a password.
    #[error("audit.store {0}; write file:///<folder>, s3://<bucket>/<prefix>, gs://… or az://<container>/<prefix>")]
    Url(&'static str),
    #[error("audit.certificateAuthority holds no certificate in PEM")]
    CertificateAuthority,
    #[error("cannot use the folder {} of audit.store: {cause}", path.display())]
    Folder { path: PathBuf, cause: std::io::Error },
    #[error("cannot open audit.store: {0}")]
    Open(#[from] object_store::Error),
}

#[derive(Debug, PartialEq)]
pub enum Location {
    Folder(PathBuf),
    Bucket { cloud: Cloud, name: String, prefix: Path },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cloud {
    S3,
    Google,
    Azure,
}

impl Location {
    pub fn parse(text: &str) -> Result<Self, StoreError> {
        let url = Url::parse(text).map_err(|_| StoreError::Url("is no URL"))?;
        let has_user = !url.username().is_empty() || url.password().is_some();
        if has_user || url.port().is_some() || url.query().is_some() || url.fragment().is_some() {
            return Err(StoreError::Url("may have no user, password, port or query"));
        }
        let cloud = match url.scheme() {
            "s3" => Cloud::S3,
            "gs" => Cloud::Google,
            "az" => Cloud::Azure,
            "file" => {
                let path =
                    url.to_file_path().ok().filter(|path| text.starts_with("file:///") && path.parent().is_some());
                return path.map(Self::Folder).ok_or(StoreError::Url("names no folder by its absolute path"));
            }
            _ => return Err(StoreError::Url("has an unknown scheme")),
        };
        let name = url.host_str().filter(|name| !name.is_empty()).ok_or(StoreError::Url("names no bucket"))?;
        let prefix = Path::from_url_path(url.path()).map_err(|_| StoreError::Url("has an invalid prefix"))?;
        Ok(Self::Bucket { cloud, name: name.into(), prefix })
    }
}

pub fn folder(path: &std::path::Path) -> Result<Arc<dyn ObjectStore>, StoreError> {
    std::fs::create_dir_all(path).map_err(|cause| StoreError::Folder { path: path.into(), cause })?;
    Ok(Arc::new(LocalFileSystem::new_with_prefix(path)?.with_fsync(true).with_automatic_cleanup(true)))
}

pub fn bucket(cloud: Cloud, name: &str, settings: &Audit) -> Result<Arc<dyn ObjectStore>, StoreError> {
    let (client, endpoint) = (client_options(settings)?, settings.endpoint.as_deref());
    let retry = RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_TIMEOUT, ..RetryConfig::default() };
    Ok(match cloud {
        Cloud::S3 => {
            // A bucket with Object Lock refuses an upload that has no checksum.
            let mut builder = AmazonS3Builder::from_env().with_checksum_algorithm(Checksum::SHA256);
            builder = endpoint.into_iter().fold(builder, AmazonS3Builder::with_endpoint);
            builder = settings.s3_region.iter().fold(builder, AmazonS3Builder::with_region);
            Arc::new(builder.with_bucket_name(name).with_client_options(client).with_retry(retry).build()?)
        }
        Cloud::Google => {
            let builder = GoogleCloudStorageBuilder::from_env();
            let builder = endpoint.into_iter().fold(builder, GoogleCloudStorageBuilder::with_base_url);
            Arc::new(builder.with_bucket_name(name).with_client_options(client).with_retry(retry).build()?)
        }
        Cloud::Azure => {
            let mut builder = MicrosoftAzureBuilder::from_env();
            builder = endpoint.map(String::from).into_iter().fold(builder, MicrosoftAzureBuilder::with_endpoint);
            builder = settings.azure_account.iter().fold(builder, MicrosoftAzureBuilder::with_account);
            Arc::new(builder.with_container_name(name).with_client_options(client).with_retry(retry).build()?)
        }
    })
}

fn client_options(settings: &Audit) -> Result<ClientOptions, StoreError> {
    let is_plain = settings.endpoint.as_ref().is_some_and(|endpoint| endpoint.starts_with("http://"));
    let options = ClientOptions::new().with_allow_http(is_plain);
    let Some(pem) = &settings.certificate_authority else { return Ok(options) };
    let certificates = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|all| !all.is_empty());
    Ok(certificates
        .ok_or(StoreError::CertificateAuthority)?
        .into_iter()
        .fold(options, ClientOptions::with_root_certificate))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_url_that_is_refused_is_not_quoted() {
        assert_eq!(Location::parse("file:///var/a%20b").unwrap(), Location::Folder("/var/a b".into()));
        let bad = [
            "secret",
            "https://secret/a",
            "s3://key:secret@bucket",
            "az://audit?sig=secret",
            "s3://secret:9000/bucket",
            "s3:///secret",
            "gs://bucket/secret//a",
            "file://secret/a",
            "file:secret",
            "file:///",
        ];
        for url in bad {
            let error = Location::parse(url).unwrap_err().to_string();
            assert!(error.starts_with("audit.store ") && !error.contains("secret"), "{url}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_bucket_and_its_prefix_are_taken_and_nothing_more(
            (scheme, cloud) in prop::sample::select(vec![("s3", Cloud::S3), ("gs", Cloud::Google), ("az", Cloud::Azure)]),
            name in "[a-z][a-z0-9.-]{2,12}",
            prefix in "(/[a-zA-Z0-9_=-]{1,8}){0,3}/?",
            extra in "[?#][a-z=]{0,5}",
        ) {
            let url = format!("{scheme}://{name}{prefix}");
            prop_assert_eq!(Location::parse(&url).unwrap(), Location::Bucket { cloud, name, prefix: prefix.into() });
            prop_assert!(Location::parse(&(url + &extra)).is_err());
        }
    }
}
