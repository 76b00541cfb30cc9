//! The admin API: keys, teams, providers, usage, budgets, logs and metrics, behind the admin token.

pub mod keys;
pub mod leases;
pub mod masked_url;
pub mod patch;
pub mod providers;
pub mod reports;
pub mod teams;

use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};

#[derive(OpenApi)]
#[openapi(
    paths(
        keys::list_keys,
        keys::create_key,
        keys::get_key,
        keys::update_key,
        keys::delete_key,
        keys::rotate_key,
        leases::keep_lease,
        teams::list_teams,
        teams::create_team,
        teams::get_team,
        teams::update_team,
        teams::delete_team,
        providers::list_providers,
        providers::create_provider,
        providers::get_provider,
        providers::update_provider,
        providers::delete_provider,
        reports::usage,
        reports::budget,
        reports::logs,
        reports::tail,
        reports::clear_cache,
        reports::metrics,
    ),
    tags((name = "Admin", description = "Keys, providers and accounts. These take the admin token."))
)]
struct Description;

pub fn openapi() -> utoipa::openapi::OpenApi {
    let mut description = Description::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme("admin_token", bearer);
    description
}
