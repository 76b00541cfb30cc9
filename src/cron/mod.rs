//! The cron module.
