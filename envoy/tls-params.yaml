# For callers and for upstream servers. BoringSSL's defaults lack some key types that Go accepts.
tls_minimum_protocol_version: TLSv1_2
tls_maximum_protocol_version: TLSv1_3
signature_algorithms:
  - ecdsa_secp256r1_sha256
  - ecdsa_secp384r1_sha384
  - ecdsa_secp521r1_sha512
  - ed25519
  - rsa_pss_rsae_sha256
  - rsa_pss_rsae_sha384
  - rsa_pss_rsae_sha512
  - rsa_pkcs1_sha256
  - rsa_pkcs1_sha384
  - rsa_pkcs1_sha512
# In TLS 1.2 this list also limits the curves of certificates.
ecdh_curves: [X25519MLKEM768, X25519, P-256, P-384, P-521]
