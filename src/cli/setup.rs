//! The first run: makes sure that there is a model to talk to.

use anyhow::Result;

use super::Context;

/// Gives the name to use for `--model`, if that was passed.
pub(super) async fn ensure_model(context: &Context, model: Option<&str>) -> Result<Option<String>> {
    context.home.prepare()?;
    Ok(model.map(str::to_owned))
}
