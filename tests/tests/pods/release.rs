//! What `make dist` writes. Its image is the one that every other test here runs.

use anyhow::{Result, ensure};

use crate::lab::{
    Lab,
    images::{PRODUCT, release_name},
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub async fn its_files_have_one_version_and_work_outside_the_checkout(lab: &Lab) -> Result<()> {
    let name = release_name();
    let checked = lab.run("cd ../dist/release && sha256sum --check SHA256SUMS | cut -d: -f1 | LC_ALL=C sort").await?;
    let wanted = [
        format!("{name}-half_close.so"),
        format!("{name}-image.tar"),
        format!("{name}.tar.gz"),
        format!("spokegate-agent-{VERSION}.tgz"),
        format!("spokegate-filter-{VERSION}.wasm"),
        format!("spokegate-hub-{VERSION}.tgz"),
    ];
    ensure!(checked.lines().eq(&wanted), "{checked}");

    let unpack = format!("mkdir unpacked && cd unpacked && tar -xzf ../../dist/release/{name}.tar.gz");
    let printed = lab.run(&format!("{unpack} && ./spokegate --version && ./spokegate status")).await?;
    ensure!(printed.starts_with(&format!("spokegate {VERSION}\n")) && printed.contains("cluster1"), "{printed}");

    for (chart, values) in [("hub", "proxyServer.entrypointAddress=hub.example.com"), ("agent", "clusterName=edge")] {
        let package = format!("../dist/release/spokegate-{chart}-{VERSION}.tgz");
        let rendered = lab.run(&format!("helm template {package} --set {values}")).await?;
        ensure!(rendered.contains(&format!("{PRODUCT}:{VERSION}")), "the {chart} chart names another image");
    }
    Ok(())
}
