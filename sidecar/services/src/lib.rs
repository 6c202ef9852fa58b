//! What the hub may reach in a managed cluster: exposed Services and agent identifiers.
