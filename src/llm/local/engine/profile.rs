//! What a model file needs in order to run, learnt by trying it.
//!
//! llama.cpp aborts on some malformed files, so a file is first loaded and run in a child process.
//! The child's findings are kept until the file or this program changes.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use llama_cpp_2::LlamaStateSeqFlags;
use llama_cpp_2::llama_batch::LlamaBatch;
use llama_cpp_2::vocab::LlamaVocab;

use super::backend::{backend, explain};
use super::cpu::check_cpu;
use super::files::ModelFile;
use super::model::{Model, tokenizer_name};
use super::{ContextPlan, Profile, embedder};
use crate::paths::write_atomic;
use crate::spawn;

/// The child's first line. What fails before it is not the file's fault.
const STARTED: &str = "started\n";

impl ModelFile {
    /// The file's profile: from the folder `known`, or from a trial, which is then noted there.
    pub async fn profile(&self, known: &Path) -> Result<Profile> {
        check_cpu()?;
        let mut hasher = DefaultHasher::new();
        (self, env!("CARGO_PKG_VERSION")).hash(&mut hasher);
        let note = known.join(format!("{:016x}.json", hasher.finish()));
        if let Ok(bytes) = tokio::fs::read(&note).await
            && let Ok(profile) = serde_json::from_slice(&bytes)
        {
            return Ok(profile);
        }
        let report = self.try_in_child().await?;
        let profile = serde_json::from_slice(&report).context("the test load gave no report")?;
        if let Err(error) =
            tokio::task::spawn_blocking(move || write_atomic(&note, &report)).await?
        {
            tracing::debug!("cannot save a model's profile: {error}");
        }
        Ok(profile)
    }

    async fn try_in_child(&self) -> Result<Vec<u8>> {
        let output = tokio::process::Command::new(spawn::own_build()?)
            .args(["model", "probe", "--"])
            .arg(&self.weights.path)
            .args(self.projector.as_ref().map(|projector| &projector.path))
            .env("GGML_NO_BACKTRACE", "1")
            .stdin(spawn::no_input())
            .kill_on_drop(true)
            .output()
            .await
            .context("cannot start a process to test it")?;
        let log = String::from_utf8_lossy(&output.stderr);
        let reason = log.lines().last().unwrap_or("llama.cpp crashed");
        // An assertion comes with the path of a source file, which helps nobody.
        let reason = reason.find("GGML_ASSERT").map_or(reason, |at| reason.split_at(at).1);
        let reason = reason.trim_start_matches("error: ");
        #[cfg(unix)]
        match std::os::unix::process::ExitStatusExt::signal(&output.status) {
            Some(libc::SIGKILL) => {
                bail!("its test load was killed, most likely for want of memory")
            }
            Some(libc::SIGILL) => bail!("this processor lacks an instruction that llama.cpp used"),
            _ => {}
        }
        match output.stdout.strip_prefix(STARTED.as_bytes()) {
            None => bail!("llama.cpp or the GPU's driver does not start ({reason})"),
            Some(report) if output.status.success() => Ok(report.to_vec()),
            Some(_) => bail!(
                "{} is damaged, or of a kind that this version cannot run ({reason})",
                self.weights.path.display()
            ),
        }
    }
}

/// The child's part: prints the model's profile, unless a bad file aborts the process.
pub fn probe(weights: PathBuf, projector: Option<PathBuf>) -> Result<()> {
    backend()?;
    print!("{STARTED}");
    let profile = measure(&ModelFile::open(weights, projector)?)?;
    println!("{}", serde_json::to_string(&profile)?);
    Ok(())
}

fn measure(file: &ModelFile) -> Result<Profile> {
    let plan = ContextPlan { window: 256, slots: 1, threads: Some(1), ..ContextPlan::default() };
    let model = Model::load(file, plan)?;
    let mut profile = Profile {
        weight_bytes: model.llama.size() + file.projector.as_ref().map_or(0, |it| it.size),
        layers: model.llama.n_layer() + 1,
        bytes_per_token: 0,
        bytes_per_sequence: 0,
        trained_context: model.llama.n_ctx_train(),
        embeds: model.embeds(),
    };
    ensure!(profile.trained_context > 0, "it states no context length");
    if tokenizer_name(&model.llama) == "llama" {
        check_bytes(&model.llama.vocab())?;
    }
    let tokens = model.tokenize_input("Hello,\n世界");
    let token = *tokens.first().context("its tokenizer gives no tokens")?;
    if profile.embeds {
        check_numbers(&embedder::embed(&mut embedder::context(&model)?, &[token])?)?;
        // llama.cpp keeps room for every token's logits, though nobody reads them.
        profile.bytes_per_token = 4 * model.llama.n_vocab() as u64;
        return Ok(profile);
    }
    let mut context = model.context(256)?;
    let mut state_after = |position| {
        let mut batch = LlamaBatch::new(1, 1);
        batch.add(token, position, &[0], true)?;
        context.decode(&mut batch).map_err(explain)?;
        check_numbers(context.get_logits_ith(0))?;
        anyhow::Ok(context.state_seq_get_size_ext(0, LlamaStateSeqFlags::empty()) as u64)
    };
    let (one, two) = (state_after(0)?, state_after(1)?);
    profile.bytes_per_token = two.saturating_sub(one);
    profile.bytes_per_sequence = one.saturating_sub(profile.bytes_per_token);
    Ok(profile)
}

/// SentencePiece spells a rare character in bytes, and llama.cpp aborts at one that has no token.
fn check_bytes(vocab: &LlamaVocab) -> Result<()> {
    let texts: HashSet<&[u8]> =
        vocab.tokens().filter_map(|token| Some(vocab.text(token)?.to_bytes())).collect();
    // These are the bytes that UTF-8 uses.
    for byte in (0..=0xBF).chain(0xC2..=0xF4_u8) {
        ensure!(
            texts.contains(format!("<0x{byte:02X}>").as_bytes()) || texts.contains(&[byte][..]),
            "its vocabulary has no token for the byte {byte:#04X}"
        );
    }
    Ok(())
}

fn check_numbers(output: &[f32]) -> Result<()> {
    ensure!(!output.iter().any(|x| x.is_nan()), "its weights give results that are not numbers");
    Ok(())
}
