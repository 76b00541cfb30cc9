//! Takes every call through scope, policy, approval, the time limit and the output cap.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, Weak},
};

use anyhow::{Context as _, Result, anyhow, bail};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::{
    Call, Context, Job, Output, Tool, approval, bash, files, host,
    output::Capture,
    policy::{self, Permit, Verdict},
    scratch::Scratch,
    web,
};
use crate::{
    chat::{self, Block, Content},
    config::{Config, edit, permissions::Rule},
    paths::Home,
};

pub struct Dispatcher {
    home: Home,
    tools: Vec<Arc<dyn Tool>>,
    /// Rules saved by "always", each with the config that was loaded before it was written.
    saved: Mutex<Vec<(Weak<Config>, Rule)>>,
    /// A parsed schema is many times the size of its text, so turns share those that are alike.
    last_offered: Mutex<Vec<chat::Tool>>,
}

impl Dispatcher {
    /// The built-in tools, followed by `extra`.
    pub fn new(home: Home, extra: Vec<Arc<dyn Tool>>) -> Self {
        let mut tools: Vec<Arc<dyn Tool>> = vec![
            Arc::new(bash::Bash::default()),
            Arc::new(files::Files),
            Arc::new(web::Web::default()),
            Arc::new(host::AskUser),
            Arc::new(host::Delegate),
            Arc::new(host::Schedule),
        ];
        tools.extend(extra);
        Self { home, tools, saved: Mutex::default(), last_offered: Mutex::default() }
    }

    /// The tools that this agent can use, always in the same order.
    pub async fn offered(&self, context: &Context) -> Vec<chat::Tool> {
        let mut offered = Vec::new();
        for tool in &self.tools {
            offered.extend(tool.definitions(context).await);
        }
        offered.retain(|tool| policy::offers(context, &tool.name));
        let mut last = self.last_offered.lock();
        for tool in &mut offered {
            if let Some(same) = last.iter().find(|earlier| *earlier == tool) {
                tool.parameters = same.parameters.clone();
            }
        }
        last.clone_from(&offered);
        offered
    }

    /// Gives exactly one result, whatever happens to the call.
    pub async fn call(&self, context: &Context, call: &chat::ToolCall) -> chat::ToolResult {
        let scratch = Scratch::new(&self.home, context.session);
        let capture = Capture::new(scratch.clone(), &context.config.tools);
        let mut job = Job { judged: String::new(), permit: Permit::default(), scratch, capture };

        let attempt = AssertUnwindSafe(self.attempt(context, call, &mut job)).catch_unwind();
        let output = match context.cancel.run_until_cancelled(attempt).await {
            Some(Ok(Ok(output))) => output,
            Some(Ok(Err(error))) => Output::error(format!("{error:#}")),
            Some(Err(_)) => Output::error(format!("{} crashed; see the daemon's log", call.name)),
            None => Output::error("cancelled before it finished"),
        };

        job.capture.push_line(&output.text).await;
        let mut text = job.capture.finish().await;
        if text.trim().is_empty() && output.media.is_empty() {
            text = "(no output)".to_owned();
        }
        let text = (!text.is_empty()).then(|| Block::text(text));
        let media = output.media.into_iter().map(|media| Content::Media(media).into());
        let content = text.into_iter().chain(media).collect();
        chat::ToolResult { call_id: call.id.clone(), content, is_error: output.is_error }
    }

    async fn attempt(
        &self,
        context: &Context,
        call: &chat::ToolCall,
        job: &mut Job,
    ) -> Result<Output> {
        let Some(tool) = self.tools.iter().find(|tool| tool.answers_to(&call.name)) else {
            let names: Vec<_> = self.offered(context).await.into_iter().map(|t| t.name).collect();
            bail!("there is no tool named {}; the tools are {}", call.name, names.join(", "));
        };
        let call = Call::new(call)?;
        let action = tool.action(context, &call)?;

        let Verdict { permit, question } = spawn_blocking({
            let (home, scratch, saved) =
                (self.home.clone(), job.scratch.clone(), self.saved(context));
            let (context, action) = (context.clone(), action.clone());
            move || policy::judge(&home, scratch.path(), &context, &saved, &action)
        })
        .await??;
        if let Some(question) = question
            && let Some(rule) = approval::seek(context, &call, &action, &permit, question).await?
            && let Err(error) = self.save(context, rule).await
        {
            job.capture.push_line(&format!("[allowed once only: {error:#}]\n")).await;
        }
        (job.judged, job.permit) = (action.tool.clone(), permit);

        let run = tool.run(context, &call, job);
        match action.timeout {
            Some(limit) => tokio::time::timeout(limit, run).await.map_err(|_| {
                anyhow!("{} timed out after {} s and was stopped", action.tool, limit.as_secs())
            })?,
            None => run.await,
        }
    }

    /// A config loaded later has these rules from its file, unless the user has removed them.
    fn saved(&self, context: &Context) -> Vec<Rule> {
        let mut saved = self.saved.lock();
        saved.retain(|(config, _)| config.strong_count() > 0);
        let current =
            saved.iter().filter(|(config, _)| config.as_ptr() == Arc::as_ptr(&context.config));
        current.map(|(_, rule)| rule.clone()).collect()
    }

    async fn save(&self, context: &Context, rule: Rule) -> Result<()> {
        let (home, env, text) =
            (self.home.clone(), context.config.origin.env.clone(), rule.to_string());
        let add =
            move |file: &mut _| edit::set_listed(file, &["permissions", "allow"], &text, true);
        spawn_blocking(move || edit::config(&home, &env, add))
            .await?
            .with_context(|| format!("cannot save the rule {rule}"))?;
        self.saved.lock().push((Arc::downgrade(&context.config), rule));
        Ok(())
    }
}
