//! The code that each kind of error has on the wire.

use std::fmt::Display;

use crate::config::ConfigError;
use crate::protocol::wire::ErrorMsg;
use crate::{cron, hub, session};

pub fn bad_request(error: impl Display) -> anyhow::Error {
    ErrorMsg::new(400, format!("{error:#}")).into()
}

pub fn not_found(message: impl Into<String>) -> anyhow::Error {
    ErrorMsg::new(404, message).into()
}

pub fn to_wire(error: &anyhow::Error) -> ErrorMsg {
    let code = (error.downcast_ref::<ErrorMsg>().map(|refusal| refusal.code))
        .or_else(|| error.downcast_ref().map(of_session))
        .or_else(|| error.downcast_ref().map(of_cron))
        .or_else(|| error.downcast_ref().map(of_config))
        .or_else(|| error.downcast_ref().map(of_hub));
    ErrorMsg::new(code.unwrap_or(500), format!("{error:#}"))
}

fn of_session(error: &session::Error) -> u32 {
    use session::Error::*;
    match error {
        NoModel | AgentAsModel(_) | NothingToCompact | NothingToUndo | NothingToRedo => 400,
        NotOwner => 403,
        NoAgent { .. } | NoSession(_) | NoFile(_) | UnknownModel(_) | NoQuestion(_) => 404,
        Running(_) | MovedOn(_) => 409,
        Busy(..) => 429,
        Cancelled | Failed(_) => 500,
        Closing => 503,
    }
}

fn of_cron(error: &cron::Error) -> u32 {
    match error {
        cron::Error::Invalid(_) => 400,
        cron::Error::NoJob(_) => 404,
        cron::Error::TooMany(_) => 429,
        cron::Error::Session(error) => of_session(error),
        cron::Error::Failed(_) => 500,
    }
}

fn of_config(error: &ConfigError) -> u32 {
    match error {
        ConfigError::Invalid(_) => 400,
        ConfigError::Io(_) => 500,
    }
}

fn of_hub(refusal: &hub::Refusal) -> u32 {
    match refusal {
        hub::Refusal::Invalid(_) => 400,
        hub::Refusal::NotFound(_) => 404,
        hub::Refusal::Conflict(_) => 409,
    }
}
