//! Admission webhooks and their certificates for Seaworthy operators.
