//! The runner of a build without the `local` feature, which serves no model and says why.

use std::path::Path;

use super::{Embeddings, Loaded, NO_ENGINE, Pulled, Scores};
use crate::chat::{EventStream, Fault, FaultKind, LocalOptions, Request};
use crate::config::{Config, Provider};
use crate::paths::Home;

#[derive(Clone)]
pub struct Runner;

impl Runner {
    pub fn new(_: &Home, _: &Config) -> Self {
        Self
    }

    pub fn reload(&self, _: &Config) {}

    pub fn models(&self) -> Vec<String> {
        Vec::new()
    }

    pub fn find(&self, _: &Provider, _: &str) -> Option<Pulled> {
        None
    }

    pub async fn chat(&self, _: &Provider, _: Request) -> Result<EventStream, Fault> {
        Err(Fault::new(FaultKind::Unavailable, NO_ENGINE))
    }

    pub async fn embed(
        &self,
        _: &Provider,
        _: &str,
        _: Vec<String>,
        _: bool,
        _: Option<u32>,
    ) -> Result<Embeddings, Fault> {
        Err(Fault::new(FaultKind::Unavailable, NO_ENGINE))
    }

    pub async fn complete(
        &self,
        _: &Provider,
        _: Request,
        _: String,
        _: Option<String>,
    ) -> Result<EventStream, Fault> {
        Err(Fault::new(FaultKind::Unavailable, NO_ENGINE))
    }

    pub async fn rerank(
        &self,
        _: &Provider,
        _: &str,
        _: String,
        _: Vec<String>,
    ) -> Result<Scores, Fault> {
        Err(Fault::new(FaultKind::Unavailable, NO_ENGINE))
    }

    pub async fn load(&self, _: &Provider, _: &str, _: &LocalOptions) -> Result<(), Fault> {
        Err(Fault::new(FaultKind::Unavailable, NO_ENGINE))
    }

    pub async fn unload(&self, _: &Path) {}

    pub fn loaded(&self) -> Vec<Loaded> {
        Vec::new()
    }

    pub async fn context_window(&self, _: &Provider, _: &str) -> Option<u32> {
        None
    }

    pub async fn shutdown(&self) {}
}
