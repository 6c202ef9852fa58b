//! Certificates as people make them by hand, in shapes that rcgen does not write.

use anyhow::Result;
use spokegate_tests::*;

pub fn openssl() -> Result<Tool> {
    Ok(Tool::new(tools::pinned("openssl")?))
}

/// A caller's kubeconfig flags. `+` in `subject` puts two values in one RDN.
pub async fn caller_flags(fleet: &Fleet, ca: &Authority, subject: &str, version_one: bool) -> Result<[String; 2]> {
    let text = |path: std::path::PathBuf| path.display().to_string();
    let ca_file = text(fleet.file("openssl/ca.pem", ca.issuer.key().serialize_pem() + &ca.pem)?);
    let [key, certificate] = ["key", "crt"].map(|end| text(fleet.path(&format!("openssl/caller.{end}"))));
    let mut args = vec!["req", "-new", "-newkey", "rsa:2048", "-noenc", "-utf8", "-config", "/dev/null", "-days", "2"];
    args.extend(["-subj", subject, "-CA", &ca_file, "-keyout", &key, "-out", &certificate]);
    args.extend(if version_one { &["-x509v1"][..] } else { &["-addext", "extendedKeyUsage=clientAuth"] });
    openssl()?.run(args).await?;
    let description = openssl()?.run(["x509", "-in", &certificate, "-noout", "-text"]).await?;
    anyhow::ensure!(description.contains("Version: 1") == version_one, "{description}");
    Ok([format!("--client-certificate={certificate}"), format!("--client-key={key}")])
}
