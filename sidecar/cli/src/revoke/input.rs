//! The files that `revoke` is given, and the names under which they are recorded.

use std::{path::Path, time::SystemTime};

use anyhow::{Context, Result, bail, ensure};
use spokegate_pki::issue::IssuedCertificate;
use spokegate_storage::revocation::{Revocation, RevocationFile, Revocations};

use crate::terminal::{read_input, sanitize};

pub struct Input {
    /// The file's own name, reduced to what needs no quoting in a shell.
    pub file_name: String,
    pub revocation: Revocation,
    /// What is in the file and is not revoked, and why.
    pub notes: Vec<String>,
}

impl Input {
    /// Fails if any part that might name a certificate cannot be read.
    pub fn read(path: &str) -> Result<Self> {
        let bytes = read_input(path.as_ref()).with_context(|| format!("cannot read {}", sanitize(path)))?;
        Self::parse(path, &bytes).with_context(|| format!("cannot use {}", sanitize(path)))
    }

    fn parse(path: &str, bytes: &[u8]) -> Result<Self> {
        let file = RevocationFile::read(bytes);
        if let Some(error) = file.errors.iter().find(|error| !error.is_key_material()) {
            return Err(error.clone().into());
        }
        let mut revocation = Revocation::from(&file);
        ensure!(file.errors.is_empty() || !revocation.is_empty(), "it holds a private key; give its certificate");
        if file.certificates.iter().any(|it| IssuedCertificate::from_der(it.der()).is_ok_and(|it| it.role.is_some())) {
            bail!(
                "it holds a certificate of the fleet, and `revoke` is for callers' certificates; to void an agent's, \
                 delete its Spoke"
            );
        }
        let note = "is treated as part of the chain, and is not revoked. To revoke a CA, give it alone.";
        let mut notes: Vec<_> = file.chain.iter().map(|ca| format!("{} {note}", ca.subject())).collect();
        let listed = revocation.digests().count();
        revocation.drop_expired(SystemTime::now());
        match listed - revocation.digests().count() {
            0 if listed == 0 => notes.push("Its CRL lists no certificate.".into()),
            0 => {}
            expired => notes.push(format!("{expired} of its certificates expired long ago, and need no revocation.")),
        }
        let file_name = Path::new(path).file_name().unwrap_or_default().to_string_lossy();
        let file_name = file_name.replace(|c| !is_name_character(c), "-");
        let file_name = Some(file_name.trim_start_matches('-')).filter(|name| !name.is_empty()).unwrap_or("stdin");
        Ok(Self { file_name: file_name.into(), revocation, notes })
    }

    /// Adds a suffix on collision: many files are called `tls.crt`, and undoing one must not undo the others. CRLs of
    /// the same name are merged.
    pub fn free_name(&self, revocations: &Revocations) -> String {
        let is_crl = |revocation: &Revocation| revocation.certificates().next().is_none();
        let can_merge = |stored: &Revocation| {
            self.revocation.covers(stored)
                || stored.covers(&self.revocation)
                || (is_crl(stored) && is_crl(&self.revocation))
        };
        let (mut name, mut number) = (self.file_name.clone(), 1);
        while !revocations.get(&name).is_none_or(can_merge) {
            number += 1;
            name = format!("{}-{number}", self.file_name);
        }
        name
    }
}

pub fn is_name_character(character: char) -> bool {
    character.is_alphanumeric() || "._-@".contains(character)
}
