//! Serves requests for providers of kind `llama_cpp`.

use std::sync::Arc;

use super::engine::{ModelFile, Options};
use super::pool::{Key, Pool, cannot_load};
use super::{Embeddings, library};
use crate::chat::{EventStream, Fault, FaultKind, Request};
use crate::config::{Config, Provider};
use crate::paths::Home;

/// It costs nothing until a model is first used.
#[derive(Clone)]
pub struct Runner {
    home: Home,
    pool: Arc<Pool>,
}

impl Runner {
    pub fn new(home: &Home, config: &Config) -> Self {
        Self {
            home: home.clone(),
            pool: Pool::new(home.cache().join("models"), config.local.clone()),
        }
    }

    /// Requests in progress finish under the settings that they started with.
    pub fn reload(&self, config: &Config) {
        self.pool.configure(config.local.clone());
    }

    /// The names of the pulled models, read from the folder.
    pub fn models(&self) -> Vec<String> {
        library::list(&self.home).unwrap_or_default().into_iter().map(|model| model.name).collect()
    }

    /// Whether `model`, in any of its spellings, has been pulled.
    pub fn has(&self, model: &str) -> bool {
        library::find(&self.home, model).is_some()
    }

    pub async fn chat(&self, provider: &Provider, request: Request) -> Result<EventStream, Fault> {
        let key = self.key(provider, &request.model).await?;
        let (engine, hold) = self.pool.acquire(&request.model, key).await?;
        engine.chat(request, hold).await
    }

    pub async fn embed(
        &self,
        provider: &Provider,
        model: &str,
        inputs: Vec<String>,
    ) -> Result<Embeddings, Fault> {
        let (engine, hold) = self.pool.acquire(model, self.key(provider, model).await?).await?;
        engine.embed(model, inputs, hold).await
    }

    /// Known without loading the model.
    pub async fn context_window(&self, provider: &Provider, model: &str) -> Option<u32> {
        let key = self.key(provider, model).await.ok()?;
        Some(self.pool.plan(&key).await.ok()?.window)
    }

    /// Ends the requests in progress and unloads every model.
    pub async fn shutdown(&self) {
        self.pool.shutdown().await;
    }

    async fn key(&self, provider: &Provider, model: &str) -> Result<Key, Fault> {
        let shared = self.pool.settings();
        let chosen = |own: Option<u32>, shared: Option<u32>| own.or(shared).filter(|&n| n > 0);
        let options = Options {
            n_ctx: chosen(provider.n_ctx, shared.n_ctx),
            n_threads: chosen(provider.n_threads, shared.n_threads).map(|n| n.min(256)),
            n_gpu_layers: provider.n_gpu_layers.or(shared.n_gpu_layers),
            parallel: shared.parallel(),
        };
        let (home, name) = (self.home.clone(), model.to_owned());
        let own_file =
            provider.model_path.as_ref().map(|path| home.root().join(home.expand_tilde(path)));
        let locate = move || {
            let path =
                own_file.or_else(|| Some(library::find(&home, &name)?.path)).ok_or_else(|| {
                    let advice =
                        format!("{name} is not on this machine; run `crabtalk model pull {name}`");
                    Fault::new(FaultKind::UnknownModel, advice)
                })?;
            ModelFile::open(path).map_err(|error| cannot_load(&name, error))
        };
        let file = tokio::task::spawn_blocking(locate).await;
        Ok(Key { file: file.map_err(|error| cannot_load(model, error.into()))??, options })
    }
}
