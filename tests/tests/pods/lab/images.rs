//! The product's image, built from the Containerfile on a local stand-in for the official Envoy image.

use std::{fs, path::Path};

use anyhow::Result;
use spokegate_tests::{Sandbox, Tool, tools};

/// As the install page names it. The nodes have it already, so nothing is pulled.
pub const PRODUCT: &str = "registry.example.com/spokegate";
/// The pause container, and every workload of the tests.
pub const BUSYBOX: &str = "localhost/busybox:test";
pub const ARCHIVES: [&str; 2] = ["busybox.tar", "spokegate.tar"];

const BASE: &str = "localhost/envoy:test";
const CONTAINERFILE: &str = r#"
FROM scratch
COPY . /
ENV PATH=/usr/local/bin:/bin
"#;

pub async fn build(sandbox: &Sandbox) -> Result<()> {
    let storage = ["--root=/run/buildah/root", "--runroot=/run/buildah/run", "--storage-driver=overlay"];
    let buildah = Tool::new("buildah").args(storage);
    let bake = async |tag: &str, file: &Path, context: &Path| {
        let flags = ["build", "--pull-never", "--isolation=chroot", "--build-arg", &format!("BASE={BASE}")];
        buildah
            .clone()
            .args(flags)
            .args(["--tag", tag, "--file"])
            .args([file])
            .run([context.to_string_lossy()])
            .await
            .map(drop)
    };

    let busybox = Path::new("/run/buildah/busybox");
    install(Path::new("/bin/busybox"), &busybox.join("bin/busybox"))?;
    for applet in Tool::new("/bin/busybox").run(["--list"]).await?.lines().filter(|name| *name != "busybox") {
        std::os::unix::fs::symlink("busybox", busybox.join("bin").join(applet))?;
    }
    let pause = format!("{CONTAINERFILE}USER 65534\nENTRYPOINT [\"sleep\", \"86400\"]\n");
    bake(BUSYBOX, &sandbox.file("busybox.Containerfile", pause)?, busybox).await?;

    // The same folder grows into the base: Envoy, the C library and the system's roots.
    install(&tools::envoy()?, &busybox.join("usr/local/bin/envoy"))?;
    let programs = [tools::envoy()?, tools::spokegate()?];
    let libraries = Tool::new("ldd").args(programs).run([""; 0]).await?;
    let loaded = libraries.lines().filter(|line| line.starts_with('\t')).flat_map(str::split_whitespace);
    for file in loaded.filter(|word| word.starts_with('/')).chain(["/etc/ssl/certs/ca-certificates.crt"]) {
        install(Path::new(file), &busybox.join(&file[1..]))?;
    }
    bake(BASE, &sandbox.file("base.Containerfile", CONTAINERFILE)?, busybox).await?;

    let context = Path::new("/run/buildah/product");
    install(&tools::spokegate()?, &context.join("spokegate"))?;
    install(&tools::wasm()?, &context.join("filter.wasm"))?;
    let product = format!("{PRODUCT}:{}", env!("CARGO_PKG_VERSION"));
    bake(&product, &tools::root().join("Containerfile"), context).await?;

    for (image, archive) in [BUSYBOX, &product].into_iter().zip(ARCHIVES) {
        buildah.run(["push", image, &format!("docker-archive:{}:{image}", sandbox.path(archive).display())]).await?;
    }
    Ok(())
}

fn install(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    fs::copy(from, to)?;
    Ok(())
}
