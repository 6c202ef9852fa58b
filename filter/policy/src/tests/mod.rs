//! The policy as a whole: a request goes through both engines, and mock servers answer their callouts.

mod access;
mod access_groups;
mod access_model;
mod audit;
mod audit_api;
mod cache;
mod credentials;
mod fairness;
mod feed;
mod fixtures;
mod fleet_urls;
mod gateway;
mod identity;
mod mock_servers;
mod oidc;
mod pass_through;
mod recording;
mod responses;
mod services;
mod streams;
mod tickets;
mod trailers;
mod urls;

use std::{cell::Cell, collections::BTreeMap, time::Duration};

use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use proptest::test_runner::{Config, RngSeed, TestCaseError};
use serde_json::{Value, json};
use spokegate_types::{
    access::{Rule, RuleKey},
    config::{AgentConfig, Capability, FilterConfig, HubConfig, PassThrough, PassThroughRoute, SpokeRoute},
    upstreams,
};

pub(crate) use self::fixtures::seeded;
use self::{fixtures::*, gateway::Gateway, mock_servers::MockServers};
use crate::{
    callout::{Callout, CalloutResponse},
    engine::{ACTIONS_PER_TICK, Action, Decision, Engine, FEED_KEY, Termination},
    headers::{Edit, Edits, Headers},
    hub::Fleet,
    request::Request,
};
