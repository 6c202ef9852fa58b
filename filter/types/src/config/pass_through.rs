//! Which of a managed cluster's own tokens its owner accepts through the gateway.

use serde::{Deserialize, Serialize};

use super::mapping::matches_pattern;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct PassThrough {
    /// Patterns of `namespace/name`. Either part may end in `*`, which matches any ending.
    pub service_accounts: Vec<String>,
    /// Every ServiceAccount, and tokens of other kinds, which the hub cannot verify.
    pub all: bool,
}

impl PassThrough {
    pub fn allows_any(&self) -> bool {
        self.all || !self.service_accounts.is_empty()
    }

    /// By the token's unverified claims. `account` is the namespace and name of its ServiceAccount, if any.
    pub fn allows(&self, account: Option<(&str, &str)>) -> bool {
        let is_listed = |(namespace, name): (&str, &str)| {
            let mut patterns = self.service_accounts.iter().filter_map(|pattern| pattern.split_once('/'));
            patterns.any(|(namespaces, names)| matches_pattern(namespaces, namespace) && matches_pattern(names, name))
        };
        self.all || account.is_some_and(is_listed)
    }
}
