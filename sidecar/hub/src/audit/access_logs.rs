//! Hub Envoy's access loggers, which write the audit records.

use serde_json::Value;
use spokegate_api::settings::Audit;
use spokegate_envoy::{StateDir, template};

/// `hub/audit.yaml`, or null. With a store, each record goes to the spool as well.
pub fn access_logs(state: &StateDir, settings: &Audit) -> Value {
    if !settings.enabled {
        return Value::Null;
    }
    let mut logs = template!("hub/audit", {});
    if settings.store.is_none() {
        return logs;
    }
    let spool = |filter: &Value, format: &Value| template!("hub/audit-spool", {"filter": filter, "format": format, "path": state.audit_log()});
    let filters = spool(&Value::Null, &Value::Null);
    logs["start"][0]["filter"] = filters["start_filter"].clone();
    for list in ["start", "end", "inner_end"] {
        let stdout = &logs[list][0];
        let filter = if list == "end" { &filters["end_filter"] } else { &stdout["filter"] };
        let twin = spool(filter, &stdout["typed_config"]["log_format"])["logger"].take();
        logs[list].as_array_mut().expect("the template has these lists").push(twin);
    }
    logs
}
