//! Certificate chains of many kinds, made by OpenSSL, each with its outcome for a caller and for an HTTPS Service.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::atomic::{AtomicUsize, Ordering},
};

use Outcome::*;
use anyhow::{Context, Result};
use spokegate_tests::*;

use super::openssl::openssl;

/// The SAN of each leaf, unless its row gives another.
pub const SERVER_NAME: &str = "web.corp.test";

/// What Go and the gateway do with a chain. A text is part of the gateway's message.
#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    Accepted,
    Refused(&'static str),
    /// This and the rest are the exceptions that the manual lists.
    OnlyGoAccepts(&'static str),
    OnlyWeAccept,
    /// Go accepts it, and Envoy only if it happens to pick the right one of two CAs.
    DependsOnOrder,
    /// Go accepts it, and Envoy ends the caller's handshake.
    HandshakeFails,
}

const UNTRUSTED: Outcome = Refused("leads to no CA");
const CONSTRAINED: Outcome = Refused("name constraints");
const CRITICAL: Outcome = Refused("critical extension");
const UNVERIFIED: Outcome = Refused("CERTIFICATE_VERIFY_FAILED");
const ONLY_GO_VERIFIES: Outcome = OnlyGoAccepts("CERTIFICATE_VERIFY_FAILED");

/// Each chain runs from the trusted CA to the leaf, with `>` between certificates. A certificate is an ordinary one but
/// for its words: a key type, `v1`, `expired`, a flag of `openssl req`, or an extension (left out if empty).
#[rustfmt::skip]
const LINEAR: &[(&str, Outcome, Outcome)] = &[
    // Keys and signatures
    (">", Accepted, Accepted),
    ("P-384 -sha384 > P-384 -sha512", Accepted, Accepted),
    ("P-521 > P-521", Accepted, Accepted),
    ("ed25519 > ed25519", Accepted, Accepted),
    ("rsa:2048 > rsa:2048", Accepted, Accepted),
    ("> rsa:1024", Accepted, Accepted),
    ("rsa:2048 > -sigopt=rsa_padding_mode:pss -sigopt=rsa_pss_saltlen:digest", Accepted, Accepted),
    ("-sha1 >", Accepted, Accepted),
    ("> -sha1", Refused("SHA-1"), OnlyWeAccept),
    ("> -sha1 >", Refused("SHA-1"), OnlyWeAccept),
    ("rsa:2048 > -md5", Refused("unsupported algorithm"), UNVERIFIED),
    ("rsa:1024 >", OnlyGoAccepts("weak key"), Accepted),
    ("P-224 >", OnlyGoAccepts("weak key"), Accepted),
    // Versions and basic constraints
    ("> v1", Accepted, UNVERIFIED),
    ("v1 >", Accepted, Accepted),
    ("> v1 >", Refused("not a CA"), UNVERIFIED),
    ("> basicConstraints=CA:FALSE >", Refused("not a CA"), UNVERIFIED),
    ("> basicConstraints= >", Refused("not a CA"), UNVERIFIED),
    ("basicConstraints=CA:FALSE >", UNTRUSTED, UNVERIFIED),
    ("basicConstraints= >", UNTRUSTED, UNVERIFIED),
    ("> basicConstraints=critical,CA:TRUE", Accepted, Accepted),
    ("basicConstraints=CA:TRUE,pathlen:0 >", Accepted, Accepted),
    ("basicConstraints=CA:TRUE,pathlen:0 > >", Refused("path length"), OnlyWeAccept),
    ("basicConstraints=CA:TRUE,pathlen:1 > basicConstraints=CA:TRUE,pathlen:0 >", Accepted, Accepted),
    ("> basicConstraints=CA:TRUE,pathlen:0 > >", Refused("path length"), UNVERIFIED),
    ("> > > > > > >", Accepted, Accepted),
    ("> > > > > > > >", OnlyGoAccepts("too long"), Accepted),
    ("> -set_serial=0", Accepted, Accepted),
    ("> -set_serial=-5 >", Refused("negative serial"), OnlyWeAccept),
    // A self-signed certificate that is trusted itself
    ("", OnlyGoAccepts("leads to no CA"), Accepted),
    ("basicConstraints=CA:FALSE keyUsage=digitalSignature", OnlyGoAccepts("leads to no CA"), Accepted),
    ("basicConstraints=CA:TRUE", Accepted, Accepted),
    // Dates
    ("> expired", Refused("expired"), UNVERIFIED),
    ("> expired >", Refused("expired"), UNVERIFIED),
    ("> -not_before=20990101000000Z -not_after=20990102000000Z", Refused("not yet valid"), UNVERIFIED),
    // Key usages
    ("> extendedKeyUsage=", Accepted, Accepted),
    ("> extendedKeyUsage=clientAuth", Accepted, UNVERIFIED),
    ("> extendedKeyUsage=critical,serverAuth", Refused("not meant for client"), Accepted),
    ("> extendedKeyUsage=anyExtendedKeyUsage", Accepted, ONLY_GO_VERIFIES),
    ("> extendedKeyUsage=clientAuth >", Accepted, UNVERIFIED),
    ("extendedKeyUsage=serverAuth >", Refused("not meant for client"), Accepted),
    ("keyUsage= >", Accepted, Accepted),
    ("> keyUsage=digitalSignature >", Refused("not a CA"), UNVERIFIED),
    ("> keyUsage=critical,digitalSignature", Accepted, Accepted),
    ("> rsa:2048 keyUsage=keyEncipherment", HandshakeFails, OnlyGoAccepts("KEY_USAGE_BIT_INCORRECT")),
    // Name constraints
    ("nameConstraints=critical,permitted;DNS:corp.test >", Accepted, Accepted),
    ("nameConstraints=critical,permitted;DNS:corp.test > subjectAltName= -subj=/CN=c.example", Accepted, UNVERIFIED),
    ("nameConstraints=critical,permitted;DNS:corp.test > v1", Accepted, UNVERIFIED),
    ("nameConstraints=permitted;DNS:.corp.test > >", Accepted, Accepted),
    ("nameConstraints=permitted;DNS:other.test > >", CONSTRAINED, UNVERIFIED),
    ("> nameConstraints=critical,excluded;DNS:corp.test >", CONSTRAINED, UNVERIFIED),
    ("nameConstraints=permitted;IP:10.0.0.0/255.0.0.0 > subjectAltName=$web,IP:10.1.2.3", Accepted, OnlyGoAccepts("name_constraint")),
    ("nameConstraints=permitted;IP:10.0.0.0/255.0.0.0 > subjectAltName=$web,IP:192.0.2.1", CONSTRAINED, UNVERIFIED),
    ("> nameConstraints=critical,permitted;email:corp.test > subjectAltName=$web,email:c@CORP.test", Accepted, Accepted),
    ("> nameConstraints=permitted;email:corp.test > subjectAltName=$web,email:c@xcorp.test", CONSTRAINED, UNVERIFIED),
    ("nameConstraints=permitted;email:.corp.test > subjectAltName=$web,email:c@corp.test", CONSTRAINED, UNVERIFIED),
    ("nameConstraints=permitted;email:corp.test > subjectAltName=$web,email:c@a.corp.test", Accepted, ONLY_GO_VERIFIES),
    ("nameConstraints=excluded;email:c@corp.test > subjectAltName=$web,email:c@corp.test", CONSTRAINED, UNVERIFIED),
    ("nameConstraints=permitted;URI:corp.test > subjectAltName=$web,URI:spiffe://corp.test/c", Accepted, Accepted),
    ("nameConstraints=permitted;URI:corp.test > subjectAltName=$web,URI:spiffe://x.test/c", CONSTRAINED, UNVERIFIED),
    ("nameConstraints=excluded;URI:corp.test > subjectAltName=$web,URI:urn:c", CONSTRAINED, UNVERIFIED),
    ("nameConstraints=permitted;dirName:dev >", Accepted, Accepted),
    ("nameConstraints=excluded;dirName:dev >", Accepted, ONLY_GO_VERIFIES),
    ("nameConstraints=critical,permitted;dirName:dev >", CRITICAL, OnlyWeAccept),
    // Other extensions
    ("> 1.2.3.4=DER:0500", Accepted, Accepted),
    ("> 1.2.3.4=critical,DER:0500", CRITICAL, UNVERIFIED),
    ("> 1.2.3.4=critical,DER:0500 >", CRITICAL, UNVERIFIED),
    ("1.2.3.4=critical,DER:0500 >", CRITICAL, OnlyWeAccept),
    ("> certificatePolicies=critical,1.2.3 inhibitAnyPolicy=critical,0 > certificatePolicies=critical,1.2.3", Accepted, Accepted),
    ("> policyConstraints=critical,requireExplicitPolicy:0 certificatePolicies=1.2.3 > certificatePolicies=1.2.3", Accepted, Accepted),
    ("> policyConstraints=requireExplicitPolicy:0 certificatePolicies=1.2.3 > certificatePolicies=1.2.4", Refused("explicit policy"), UNVERIFIED),
    ("> policyConstraints=requireExplicitPolicy:0 inhibitAnyPolicy=0 certificatePolicies=anyPolicy > certificatePolicies=anyPolicy", Refused("explicit policy"), UNVERIFIED),
    ("> policyConstraints=requireExplicitPolicy:0 certificatePolicies=anyPolicy > certificatePolicies=1.2.4", OnlyGoAccepts("explicit policy"), Accepted),
    // Names
    ("> subjectAltName=DNS:*.corp.test", Accepted, Accepted),
    ("> subjectAltName=DNS:WEB.Corp.test", Accepted, Accepted),
    ("> subjectAltName=DNS:*.test", Accepted, UNVERIFIED),
    ("> subjectAltName=DNS:w*.corp.test", Accepted, OnlyWeAccept),
    ("> subjectAltName= -subj=/CN=web.corp.test", Accepted, UNVERIFIED),
    ("> subjectAltName=critical,$web -subj=/O=dev", Refused("common name"), Accepted),
    ("> -subj=/CN=first/O=b+O=a/CN=carol/kubernetesUid=a", Accepted, Accepted),
    ("> -subj=/CN=carol/kubernetesUid=a/kubernetesUid=b", Refused("uid"), Accepted),
];

pub struct Chain {
    pub name: String,
    pub trusted_pem: String,
    pub leaf: Issued,
    /// The leaf, and what is sent with it.
    pub presented_pem: String,
    pub for_caller: Outcome,
    pub for_service: Outcome,
}

#[derive(Clone)]
pub struct Issued {
    pub pem: String,
    pub file: PathBuf,
    pub key_file: PathBuf,
    subject: String,
}

pub async fn all(files: &Sandbox) -> Result<Vec<Chain>> {
    let mut chains = Vec::new();
    for &(row, for_caller, for_service) in LINEAR {
        let mut path: Vec<Issued> = Vec::new();
        for (index, words) in row.split('>').enumerate() {
            let issue = if index == row.matches('>').count() { Issue::leaf(files) } else { Issue::ca(files) };
            path.push(issue.by(path.last(), words).await?);
        }
        let presented: Vec<_> = path.iter().skip(usize::from(path.len() > 1)).rev().collect();
        chains.push(chain(row, &[&path[0]], &presented, (for_caller, for_service)));
    }
    chains.extend(branching(files).await?);
    Ok(chains)
}

/// Chains in which a verifier has to choose between issuers.
async fn branching(files: &Sandbox) -> Result<Vec<Chain>> {
    let (ca, leaf) = (|| Issue::ca(files), || Issue::leaf(files));
    let mut chains = Vec::new();

    let (first, second) = (ca().by(None, "-subj=/CN=same").await?, ca().by(None, "-subj=/CN=same").await?);
    let both = [&first, &second];
    for issuer in both {
        let identified = leaf().by(Some(issuer), "").await?;
        chains.push(chain("equal subjects", &both, &[&identified], (Accepted, Accepted)));
        let unidentified = leaf().by(Some(issuer), "authorityKeyIdentifier=none").await?;
        chains.push(chain("equal subjects, no key identifier", &both, &[&unidentified], (Accepted, DependsOnOrder)));
        chains.push(chain(
            "equal subjects, v1",
            &both,
            &[&leaf().by(Some(issuer), "v1").await?],
            (Accepted, UNVERIFIED),
        ));
    }
    let forged = leaf().by(Some(&ca().by(None, "-subj=/CN=same").await?), "").await?;
    chains.push(chain("a third CA of that subject", &both, &[&forged], (UNTRUSTED, UNVERIFIED)));

    let (old, new) = (ca().by(None, "").await?, ca().by(None, "").await?);
    let (cross_signed, lapsed) =
        (ca().like(&new).by(Some(&old), "").await?, ca().like(&new).by(Some(&old), "expired").await?);
    let (carol, stranger) = (leaf().by(Some(&new), "").await?, ca().by(None, "").await?);
    let elsewhere = ca().like(&new).by(Some(&stranger), "").await?;
    for (name, presented, outcomes) in [
        ("cross-signed", vec![&carol, &cross_signed], (Accepted, Accepted)),
        (
            "cross-signed, with the trusted CA and another",
            vec![&carol, &old, &first, &cross_signed],
            (Accepted, Accepted),
        ),
        ("an expired copy first", vec![&carol, &lapsed, &cross_signed], (Accepted, ONLY_GO_VERIFIES)),
        ("an untrusted copy first", vec![&carol, &elsewhere, &cross_signed], (Accepted, ONLY_GO_VERIFIES)),
        ("an untrusted copy only", vec![&carol, &elsewhere, &stranger], (UNTRUSTED, UNVERIFIED)),
        ("the intermediate is missing", vec![&carol], (UNTRUSTED, UNVERIFIED)),
    ] {
        chains.push(chain(name, &[&old], &presented, outcomes));
    }

    let team = ca().by(Some(&stranger), "").await?;
    let member = leaf().by(Some(&team), "").await?;
    chains.push(chain("a trusted intermediate", &[&team], &[&member], (Accepted, Accepted)));
    let pinned = leaf().by(Some(&stranger), "").await?;
    chains.push(chain("a trusted leaf", &[&pinned], &[&pinned], (OnlyGoAccepts("leads to no CA"), Accepted)));
    let outcomes = (OnlyGoAccepts("leads to no CA"), ONLY_GO_VERIFIES);
    chains.push(chain("a trusted leaf beside a CA", &[&pinned, &old], &[&pinned], outcomes));
    let sibling = leaf().by(Some(&stranger), "").await?;
    chains.push(chain("another than the trusted leaf", &[&pinned], &[&sibling], (UNTRUSTED, UNVERIFIED)));
    Ok(chains)
}

fn chain(
    name: &str,
    trusted: &[&Issued],
    presented: &[&Issued],
    (for_caller, for_service): (Outcome, Outcome),
) -> Chain {
    let pem = |all: &[&Issued]| all.iter().map(|issued| issued.pem.as_str()).collect();
    let (trusted_pem, presented_pem) = (pem(trusted), pem(presented));
    Chain { name: name.into(), trusted_pem, leaf: presented[0].clone(), presented_pem, for_caller, for_service }
}

struct Issue<'a> {
    files: &'a Sandbox,
    id: usize,
    subject: String,
    key_file: Option<PathBuf>,
    extensions: &'static str,
}

impl<'a> Issue<'a> {
    fn ca(files: &'a Sandbox) -> Self {
        static ISSUED: AtomicUsize = AtomicUsize::new(0);
        let id = ISSUED.fetch_add(1, Ordering::Relaxed);
        let extensions = "basicConstraints=critical,CA:TRUE keyUsage=keyCertSign";
        Self { files, id, subject: format!("/CN=ca-{id}"), key_file: None, extensions }
    }

    fn leaf(files: &'a Sandbox) -> Self {
        let ca = Self::ca(files);
        let extensions = "extendedKeyUsage=clientAuth,serverAuth subjectAltName=$web";
        Self { subject: format!("/O=dev/CN=carol-{}", ca.id), extensions, ..ca }
    }

    /// With the same subject and key.
    fn like(self, other: &Issued) -> Self {
        Self { subject: other.subject.clone(), key_file: Some(other.key_file.clone()), ..self }
    }

    async fn by(self, issuer: Option<&Issued>, words: &str) -> Result<Issued> {
        let (mut new_key, mut flags, mut extensions) = ("P-256", Vec::new(), BTreeMap::new());
        for word in self.extensions.split_whitespace().chain(words.split_whitespace()) {
            match word.split_once('=') {
                _ if word.starts_with('-') => flags.push(word),
                Some((name, value)) => drop(extensions.insert(name, value)),
                None if word == "v1" => flags.push("-x509v1"),
                None if word == "expired" => {
                    flags.extend(["-not_before=20200101000000Z", "-not_after=20200102000000Z"])
                }
                None => new_key = word,
            }
        }
        extensions.retain(|_, value| !value.is_empty());
        let lines: String = extensions.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
        let sections = "[oids]\nkubernetesUid=1.3.6.1.4.1.57683.2\n[dev]\nO=dev";
        let config = format!("web=DNS:{SERVER_NAME}\noid_section=oids\n{sections}\n[extensions]\n{lines}");
        let config = self.files.file(&format!("chains/{}.cnf", self.id), config)?;
        let file = config.with_extension("crt");
        let key_file = self.key_file.clone().unwrap_or(config.with_extension("key"));

        let flag = |name: &str, path: &PathBuf| format!("-{name}={}", path.display());
        let mut args = vec![flag("config", &config), flag("out", &file), format!("-subj={}", self.subject)];
        args.extend(issuer.iter().flat_map(|issuer| [flag("CA", &issuer.file), flag("CAkey", &issuer.key_file)]));
        args.extend(match (self.key_file, new_key.starts_with("P-")) {
            (Some(_), _) => vec![flag("key", &key_file)],
            (None, true) => vec![flag("keyout", &key_file), "-newkey=ec".into(), format!("-pkeyopt=group:{new_key}")],
            (None, false) => vec![flag("keyout", &key_file), format!("-newkey={new_key}")],
        });
        args.extend((!flags.contains(&"-x509v1")).then(|| "-extensions=extensions".into()));
        args.extend(flags.into_iter().map(String::from));
        openssl()?.args(["req", "-new", "-x509", "-noenc"]).run(args).await.context(words.to_owned())?;
        Ok(Issued { pem: std::fs::read_to_string(&file)?, file, key_file, subject: self.subject })
    }
}
