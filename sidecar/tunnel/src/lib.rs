//! The transports that carry ciphertext between hub and agent.
