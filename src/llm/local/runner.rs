//! Serves requests for providers of kind `llama_cpp`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::engine::{Engine, Hold, Input, ModelFile, Options};
use super::library::{self, Modelfile};
use super::pool::{Key, Pool, cannot_load};
use super::{Embeddings, Loaded, Pulled, Scores};
use crate::chat::{EventStream, Fault, FaultKind, LocalOptions, Request};
use crate::config::{Config, Provider};
use crate::paths::Home;

/// Each window is a load of its own, and some apps work `num_ctx` out anew for every request.
const WINDOW_STEP: u32 = 8192;

/// It costs nothing until a model is first used.
#[derive(Clone)]
pub struct Runner {
    home: Home,
    pool: Arc<Pool>,
}

impl Runner {
    pub fn new(home: &Home, config: &Config) -> Self {
        Self { home: home.clone(), pool: Pool::new(home.clone(), config.local.clone()) }
    }

    /// Requests in progress finish under the settings that they started with.
    pub fn reload(&self, config: &Config) {
        self.pool.configure(config.local.clone());
    }

    /// The names of the pulled models, read from the folder.
    pub fn models(&self) -> Vec<String> {
        library::list(&self.home).unwrap_or_default().into_iter().map(|model| model.name).collect()
    }

    /// The files that `provider` serves `model` from. It reads the disk.
    pub fn find(&self, provider: &Provider, model: &str) -> Option<Pulled> {
        let [weights, projector] = self.own_files(provider);
        match weights {
            Some(weights) => Pulled::at(model, weights, projector),
            None => library::find(&self.home, model),
        }
    }

    /// The weights and the projector that the config names.
    fn own_files(&self, provider: &Provider) -> [Option<PathBuf>; 2] {
        let resolve = |path: &_| self.home.root().join(self.home.expand_tilde(path));
        [&provider.model_path, &provider.projector_path].map(|path| path.as_deref().map(resolve))
    }

    pub async fn chat(&self, provider: &Provider, request: Request) -> Result<EventStream, Fault> {
        self.generate(provider, request, Input::Chat).await
    }

    /// Goes on with `prompt`, up to `suffix` if there is one. Of `request`, only the settings count.
    pub async fn complete(
        &self,
        provider: &Provider,
        request: Request,
        prompt: String,
        suffix: Option<String>,
    ) -> Result<EventStream, Fault> {
        self.generate(provider, request, Input::Text { prompt, suffix }).await
    }

    async fn generate(
        &self,
        provider: &Provider,
        mut request: Request,
        input: Input,
    ) -> Result<EventStream, Fault> {
        let (key, modelfile) = self.locate(provider, &request.model).await?;
        modelfile.apply(&mut request);
        let key = self.widened(key, request.local.context_window).await;
        let (engine, hold) =
            self.pool.acquire(&request.model, key, request.local.keep_alive).await?;
        engine.generate(request, input, hold).await
    }

    /// With `truncates`, a text that is too long for the model is cut rather than refused.
    pub async fn embed(
        &self,
        provider: &Provider,
        model: &str,
        inputs: Vec<String>,
        truncates: bool,
        context_window: Option<u32>,
    ) -> Result<Embeddings, Fault> {
        let options = LocalOptions { context_window, ..LocalOptions::default() };
        let (engine, hold) = self.acquire(provider, model, &options).await?;
        engine.embed(model, inputs, truncates, hold).await
    }

    pub async fn rerank(
        &self,
        provider: &Provider,
        model: &str,
        query: String,
        documents: Vec<String>,
    ) -> Result<Scores, Fault> {
        let (engine, hold) = self.acquire(provider, model, &LocalOptions::default()).await?;
        engine.rerank(model, query, documents, hold).await
    }

    /// Loads the model ahead of its first request, or unloads it if `keep_alive` is zero.
    pub async fn load(
        &self,
        provider: &Provider,
        model: &str,
        options: &LocalOptions,
    ) -> Result<(), Fault> {
        if options.keep_alive == Some(Duration::ZERO) {
            self.unload(&self.locate(provider, model).await?.0.file.weights.path).await;
            return Ok(());
        }
        self.acquire(provider, model, options).await.map(drop)
    }

    pub async fn unload(&self, weights: &Path) {
        self.pool.unload(weights).await;
    }

    pub fn loaded(&self) -> Vec<Loaded> {
        self.pool.loaded()
    }

    /// Known without loading the model.
    pub async fn context_window(&self, provider: &Provider, model: &str) -> Option<u32> {
        let (key, modelfile) = self.locate(provider, model).await.ok()?;
        Some(self.pool.plan(&self.widened(key, modelfile.num_ctx).await).await.ok()?.window)
    }

    /// Ends the requests in progress and unloads every model.
    pub async fn shutdown(&self) {
        self.pool.shutdown().await;
    }

    async fn acquire(
        &self,
        provider: &Provider,
        model: &str,
        options: &LocalOptions,
    ) -> Result<(Engine, Hold), Fault> {
        let (key, modelfile) = self.locate(provider, model).await?;
        let key = self.widened(key, options.context_window.or(modelfile.num_ctx)).await;
        self.pool.acquire(model, key, options.keep_alive).await
    }

    /// `key` with a window of at least `wanted` tokens, if that is more than it would get, fits in
    /// memory and is left open by the configuration. A smaller one would only mean another load.
    async fn widened(&self, key: Key, wanted: Option<u32>) -> Key {
        let Some(wanted) = wanted.filter(|_| key.options.n_ctx.is_none()) else { return key };
        let Ok(usual) = self.pool.plan(&key).await else { return key };
        if wanted <= usual.window {
            return key;
        }
        let with_window = |window: u32| Key {
            file: key.file.clone(),
            options: Options { n_ctx: Some(window), ..key.options },
        };
        for window in [wanted.checked_next_multiple_of(WINDOW_STEP).unwrap_or(wanted), wanted] {
            let wider = with_window(window);
            if let Ok(plan) = self.pool.plan(&wider).await
                && plan.window > usual.window
            {
                return with_window(plan.window);
            }
        }
        key
    }

    async fn locate(&self, provider: &Provider, model: &str) -> Result<(Key, Modelfile), Fault> {
        let shared = self.pool.settings();
        let chosen = |own: Option<u32>, shared: Option<u32>| own.or(shared).filter(|&n| n > 0);
        let options = Options {
            n_ctx: chosen(provider.n_ctx, shared.n_ctx),
            n_threads: chosen(provider.n_threads, shared.n_threads).map(|n| n.min(256)),
            n_gpu_layers: provider.n_gpu_layers.or(shared.n_gpu_layers),
            parallel: shared.parallel(),
            kv_cache: shared.kv_cache,
            disk_cache: shared.disk_cache(),
            drafts: shared.drafts(),
        };
        let (home, name) = (self.home.clone(), model.to_owned());
        let [own_file, own_projector] = self.own_files(provider);
        crate::blocking::run(move || {
            let (weights, projector, modelfile) = match own_file {
                Some(weights) => (weights, own_projector, Modelfile::default()),
                None => {
                    let advice =
                        format!("{name} is not on this machine; run `crabtalk model pull {name}`");
                    let found = library::find(&home, &name)
                        .ok_or(Fault::new(FaultKind::UnknownModel, advice))?;
                    (found.path, found.projector, found.modelfile)
                }
            };
            if modelfile.has_adapter {
                return Err(Fault::invalid(format!(
                    "{name} needs a LoRA adapter, which CrabTalk cannot apply"
                )));
            }
            let file =
                ModelFile::open(weights, projector).map_err(|error| cannot_load(&name, error))?;
            Ok((Key { file, options }, modelfile))
        })
        .await
    }
}
