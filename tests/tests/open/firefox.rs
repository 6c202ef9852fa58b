//! A headless Firefox that contacts nothing but loopback.

use anyhow::Result;
use serde_json::json;
use spokegate_tests::{Process, Sandbox, tools};

pub fn start(sandbox: &Sandbox, url: &str) -> Result<Process> {
    // Every other host goes to a proxy that is not there.
    let closed_port = sandbox.free_address()?.port();
    let preferences = json!({
        "network.proxy.type": 1,
        "network.proxy.http": "127.0.0.1",
        "network.proxy.http_port": closed_port,
        "network.proxy.ssl": "127.0.0.1",
        "network.proxy.ssl_port": closed_port,
        "network.proxy.allow_bypass": false,
        "network.proxy.failover_direct": false,
        "network.dns.native-is-localhost": true,
        "network.dns.native_https_query": false,
        "network.trr.mode": 5,
        "network.captive-portal-service.enabled": false,
        "network.connectivity-service.enabled": false,
        "network.notify.changed": false,
        "browser.aboutwelcome.enabled": false,
        "browser.newtabpage.enabled": false,
        "browser.startup.homepage_override.mstone": "ignore",
        "datareporting.policy.dataSubmissionEnabled": false,
        "dom.ipc.processPrelaunch.enabled": false,
        "termsofuse.bypassNotification": true,
    });
    let lines =
        preferences.as_object().into_iter().flatten().map(|(name, value)| format!("user_pref({name:?}, {value});\n"));
    sandbox.file("firefox/user.js", lines.collect::<String>())?;
    let profile = sandbox.path("firefox").display().to_string();
    let program = tools::client_file("bin/FirefoxApp/firefox")?;
    let firefox = sandbox.process("firefox", &program, ["--headless", "--no-remote", "--profile", &profile, url]);
    firefox.set_env("LD_LIBRARY_PATH", &tools::tools_dir().join("clients/lib").to_string_lossy());
    // It ends itself before any other connection.
    firefox.set_env("MOZ_DISABLE_NONLOCAL_CONNECTIONS", "1");
    firefox.set_env("MOZ_CRASHREPORTER_DISABLE", "1");
    firefox.start()?;
    Ok(firefox)
}
