//! Why a certificate or key cannot be read or issued.

#[derive(Debug, thiserror::Error)]
pub enum IssueError {
    #[error("it holds no readable PEM certificate")]
    Certificate,
    #[error("it holds no unencrypted PEM private key of a known kind (ECDSA, Ed25519, or RSA of 2048 bits or more)")]
    Key,
    #[error("it is not one PEM public key (ECDSA P-256 or P-384, or RSA), as `openssl pkey -pubout` prints it")]
    PublicKey,
    #[error("it is a private key, which must stay where it was made; `openssl pkey -pubout` prints its public half")]
    PrivateKey,
    #[error("the signing request is malformed, or not signed by its own key")]
    Request,
    #[error("the private key does not belong to the first certificate")]
    Mismatch,
    #[error("the first certificate is not a CA that may sign certificates")]
    NotCa,
    #[error(
        "the CA's subject repeats an attribute or joins two, as in DC=a,DC=b; use an intermediate with a plain subject"
    )]
    Subject,
    #[error("the CA has expired")]
    Expired,
    #[error("\"{0}\" is neither a DNS name nor an IP address")]
    Name(String),
    #[error("cannot make the certificate: {0}")]
    Signing(#[from] rcgen::Error),
}
