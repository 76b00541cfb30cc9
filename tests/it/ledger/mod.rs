//! Keys, limits, money and the admin API, through the built gateway and real stores.

mod admin;
mod agents;
mod alerts;
mod catalogue;
mod copying;
mod ctl;
mod defaults;
mod keys;
mod media;
mod money;
mod outages;
mod postgres;
mod privacy;
mod reports;
pub mod rig;
mod sharing;
mod teams;
mod unseen;
