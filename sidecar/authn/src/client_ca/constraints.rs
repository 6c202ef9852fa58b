//! The constraints that the API server applies to a certification path, and webpki does not.

use std::net::IpAddr;

use reqwest::Url;
use spokegate_pki::bundle::Certificate;
use x509_cert::{
    der::Decode,
    ext::pkix::{NameConstraints, constraints::name::GeneralSubtrees, name::GeneralName as Subtree},
};
use x509_parser::{
    oid_registry::{OID_X509_EXT_NAME_CONSTRAINTS, OID_X509_EXT_POLICY_MAPPINGS},
    prelude::{GeneralName, ParsedExtension, X509Certificate, X509Extension},
};

use super::error::ClientCertError;

/// `path` is signed throughout, and runs from the leaf to the trust anchor.
pub fn check(path: &[&Certificate]) -> Result<(), ClientCertError> {
    if !path.iter().skip(1).all(|issuer| issuer.is_ca()) {
        return Err(ClientCertError::IssuerIsNoCa);
    }
    let path: Vec<_> = path.iter().map(|certificate| certificate.x509()).collect();
    for (index, issuer) in path.iter().enumerate().skip(1) {
        check_emails_and_uris(issuer, &path[..index])?;
    }
    let Some((anchor, below)) = path.split_last() else { return Err(ClientCertError::Untrusted) };
    let limit = anchor.basic_constraints()?.and_then(|extension| extension.value.path_len_constraint);
    if limit.is_some_and(|limit| below.len().saturating_sub(1) > limit as usize) {
        return Err(ClientCertError::PathLength);
    }
    check_explicit_policy(below)
}

/// The name constraints for webpki. Like Go, this ignores the kinds that it does not know, unless they are critical.
pub fn dns_and_ip_subtrees(extension: &X509Extension) -> Result<NameConstraints, ClientCertError> {
    let mut constraints = NameConstraints::from_der(extension.value)?;
    let is_for_webpki = |base: &Subtree| matches!(base, Subtree::DnsName(_) | Subtree::IpAddress(_));
    let is_for_us = |base: &Subtree| matches!(base, Subtree::Rfc822Name(_) | Subtree::UniformResourceIdentifier(_));
    for subtrees in [&mut constraints.permitted_subtrees, &mut constraints.excluded_subtrees].into_iter().flatten() {
        if extension.critical
            && !subtrees.iter().all(|subtree| is_for_webpki(&subtree.base) || is_for_us(&subtree.base))
        {
            return Err(ClientCertError::CriticalExtension);
        }
        subtrees.retain(|subtree| is_for_webpki(&subtree.base));
    }
    Ok(constraints)
}

fn check_emails_and_uris(issuer: &X509Certificate, below: &[X509Certificate]) -> Result<(), ClientCertError> {
    let Some(extension) = issuer.get_extension_unique(&OID_X509_EXT_NAME_CONSTRAINTS)? else { return Ok(()) };
    let constraints = NameConstraints::from_der(extension.value)?;
    for certificate in below {
        for name in certificate.subject_alternative_name()?.iter().flat_map(|names| &names.value.general_names) {
            let permitted = compare(name, &constraints.permitted_subtrees)?;
            let excluded = compare(name, &constraints.excluded_subtrees)?;
            if excluded.contains(&true) || !(permitted.is_empty() || permitted.contains(&true)) {
                return Err(ClientCertError::NameConstraints);
            }
        }
    }
    Ok(())
}

/// For each subtree of the name's kind, whether the name is in it.
fn compare(name: &GeneralName, subtrees: &Option<GeneralSubtrees>) -> Result<Vec<bool>, ClientCertError> {
    let results = subtrees.iter().flatten().filter_map(|subtree| match (name, &subtree.base) {
        (GeneralName::RFC822Name(email), Subtree::Rfc822Name(base)) => Some(email_is_in(email, base.as_str())),
        (GeneralName::URI(uri), Subtree::UniformResourceIdentifier(base)) => Some(uri_is_in(uri, base.as_str())),
        (GeneralName::Invalid(..), _) => Some(None),
        _ => None,
    });
    results.collect::<Option<_>>().ok_or(ClientCertError::NameConstraints)
}

/// `None` if it is no email address.
fn email_is_in(email: &str, base: &str) -> Option<bool> {
    let (local, host) = email.rsplit_once('@')?;
    Some(match base.rsplit_once('@') {
        Some((base_local, base_host)) => local == base_local && host.eq_ignore_ascii_case(base_host),
        None => host_is_in(host, base),
    })
}

/// `None` if it has no host name.
fn uri_is_in(uri: &str, base: &str) -> Option<bool> {
    let url = Url::parse(uri).ok()?;
    url.domain().filter(|host| host.parse::<IpAddr>().is_err()).map(|host| host_is_in(host, base))
}

/// A leading dot leaves out the domain itself.
fn host_is_in(host: &str, domain: &str) -> bool {
    let (host, domain) = (host.to_ascii_lowercase(), domain.to_ascii_lowercase());
    let is_subdomain = |labels: &str| labels.ends_with('.') || domain.starts_with('.');
    domain.is_empty() || host == domain || host.strip_suffix(&domain).is_some_and(is_subdomain)
}

/// 2.5.29.32.0 in DER. `inhibitAnyPolicy` can void it, so it never counts.
const ANY_POLICY: &[u8] = &[0x55, 0x1d, 0x20, 0];

/// Policies matter only where one is required. No policy tree is built, so each certificate must list the same policy.
fn check_explicit_policy(below_anchor: &[X509Certificate]) -> Result<(), ClientCertError> {
    let (mut is_required, mut is_mapped, mut lists) = (false, false, Vec::new());
    for certificate in below_anchor {
        is_required |= certificate.policy_constraints()?.is_some_and(|it| it.value.require_explicit_policy.is_some());
        is_mapped |= certificate.get_extension_unique(&OID_X509_EXT_POLICY_MAPPINGS)?.is_some();
        let policies = certificate.extensions().iter().flat_map(|extension| match extension.parsed_extension() {
            ParsedExtension::CertificatePolicies(policies) => policies.as_slice(),
            _ => &[],
        });
        lists.push(policies.map(|policy| policy.policy_id.as_bytes()).collect::<Vec<_>>());
    }
    let of_leaf = lists.first().map_or(&[][..], Vec::as_slice);
    let is_shared = of_leaf
        .iter()
        .filter(|policy| **policy != ANY_POLICY)
        .any(|policy| lists.iter().all(|list| list.contains(policy)));
    if is_required && (is_mapped || !is_shared) { Err(ClientCertError::ExplicitPolicy) } else { Ok(()) }
}
