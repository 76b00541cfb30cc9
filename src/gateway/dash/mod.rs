//! The dashboard: a page that holds no data, and the routes that it needs beyond the admin API.

pub mod assets;
pub mod daemon;
pub mod local_models;
pub mod memories;
pub mod people;
mod pins;
pub mod providers;
mod pulls;
pub mod requests;
pub mod routing;
mod save;
pub mod sign_in;
mod tickets;

pub use self::pulls::Pulls;
pub use self::tickets::Tickets;
