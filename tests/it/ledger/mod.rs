//! The ledger tests.
