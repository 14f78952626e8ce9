//! Herdgate.
