//! The audit store: the format of records and recordings, and the spool that holds them until they are uploaded.
