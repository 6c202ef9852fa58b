//! The product's image, built by `make dist` on a local stand-in for the official Envoy image.

use std::{fs, path::Path};

use anyhow::Result;
use spokegate_tests::{Sandbox, Tool, tools};

/// As the install page names it. The nodes have it already, so nothing is pulled.
pub const PRODUCT: &str = "registry.example.com/spokegate";
/// The pause container, and every workload of the tests.
pub const BUSYBOX: &str = "localhost/busybox:test";
/// Holds `/spokegate` from the release's archive, and no other file.
pub const CLI_ALONE: &str = "localhost/cli:test";
pub const ARCHIVES: [&str; 3] = ["busybox.tar", "spokegate.tar", "cli.tar"];

const BASE: &str = "localhost/envoy:test";
const CONTAINERFILE: &str = r#"
FROM scratch
COPY . /
ENV PATH=/usr/local/bin:/bin
"#;

pub async fn build(sandbox: &Sandbox) -> Result<()> {
    // Its store is below /var/lib and /run, which are this program's own.
    let buildah = Tool::new("buildah").env("BUILDAH_ISOLATION", "chroot");
    let bake = async |tag: &str, file: &Path, context: &Path| {
        let flags = ["build", "--pull-never", "--tag", tag, "--file"];
        buildah.clone().args(flags).args([file]).run([context.to_string_lossy()]).await.map(drop)
    };

    let busybox = Path::new("/run/buildah/busybox");
    install(Path::new("/bin/busybox"), &busybox.join("bin/busybox"))?;
    for applet in Tool::new("/bin/busybox").run(["--list"]).await?.lines().filter(|name| *name != "busybox") {
        std::os::unix::fs::symlink("busybox", busybox.join("bin").join(applet))?;
    }
    let pause = format!("{CONTAINERFILE}USER 65534\nENTRYPOINT [\"sleep\", \"86400\"]\n");
    bake(BUSYBOX, &sandbox.file("busybox.Containerfile", pause)?, busybox).await?;
    buildah
        .run(["push", BUSYBOX, &format!("docker-archive:{}:{BUSYBOX}", sandbox.path(ARCHIVES[0]).display())])
        .await?;

    // The same directory becomes the base image: Envoy, the C library and the system's root CAs.
    install(&tools::envoy()?, &busybox.join("usr/local/bin/envoy"))?;
    let programs = [tools::envoy()?, tools::sidecar()?];
    let libraries = Tool::new("ldd").args(programs).run([""; 0]).await?;
    let loaded = libraries.lines().filter(|line| line.starts_with('\t')).flat_map(str::split_whitespace);
    for file in loaded.filter(|word| word.starts_with('/')).chain(["/etc/ssl/certs/ca-certificates.crt"]) {
        install(Path::new(file), &busybox.join(&file[1..]))?;
    }
    bake(BASE, &sandbox.file("base.Containerfile", CONTAINERFILE)?, busybox).await?;

    // The programs are those of this test's own profile, so nothing is compiled.
    let (out, module) = (tools::spokegate()?.with_file_name(""), tools::wasm()?);
    let folders = [("OUT", out), ("MODULE", module), ("TOOLS", tools::tools_dir()), ("DIST", sandbox.path("dist"))];
    let make = Tool::new("make").env("BUILDAH_ISOLATION", "chroot").args([Path::new("--directory"), tools::root()]);
    make.args(folders.map(|(name, path)| format!("{name}={}", path.display())))
        .args([format!("BASE={BASE}"), format!("REPOSITORY={PRODUCT}")])
        .run(["dist", "BUILDER=buildah", "--assume-old=static-programs"])
        .await?;
    let image = format!("dist/release/{}-image.tar", release_name());
    fs::hard_link(sandbox.path(&image), sandbox.path(ARCHIVES[1]))?;

    let cli = Path::new("/run/buildah/cli");
    fs::create_dir_all(cli)?;
    let archive = sandbox.path(&format!("dist/release/{}.tar.gz", release_name()));
    Tool::new("tar").args([Path::new("-xzf"), &archive, Path::new("-C"), cli]).run(["spokegate"]).await?;
    bake(CLI_ALONE, &sandbox.file("cli.Containerfile", format!("{CONTAINERFILE}USER 65534\n"))?, cli).await?;
    let destination = format!("docker-archive:{}:{CLI_ALONE}", sandbox.path(ARCHIVES[2]).display());
    buildah.run(["push", CLI_ALONE, &destination]).await?;
    Ok(())
}

/// The name prefix of the platform-specific files of `make dist`.
pub fn release_name() -> String {
    format!("spokegate-{}-linux-{}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH)
}

fn install(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    fs::copy(from, to)?;
    Ok(())
}
