//! Trust between callers and the gateway: client CAs, OIDC keys and the serving certificate.
