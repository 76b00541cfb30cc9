//! `crabtalk serve`, driven over sockets against scripted providers.

mod commands;
mod connections;
mod endpoints;
mod input;
mod lifecycle;
mod origins;
mod routing;
pub mod server;
mod streams;
mod upstream;
