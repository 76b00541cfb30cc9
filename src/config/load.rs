//! Gathers a [`Config`] from `config.toml`, `local/` and the installed packages.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::ledger::check_limited_names;
use super::parse::{Parsed, parse, parse_file, read_or_empty};
use super::{
    Agent, Config, DEFAULT_AGENT, Disabled, Env, McpServer, Origin, Package, Source, check_name,
};
use crate::paths::Home;

/// The parts of `local/CrabTalk.toml`, or of a package's manifest, that the daemon runs on.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Manifest {
    package: toml::Table,
    agents: BTreeMap<String, Agent>,
    mcps: BTreeMap<String, McpServer>,
    disabled: Disabled,
    #[serde(rename = "commands")]
    _commands: IgnoredAny,
    #[serde(rename = "installed")]
    _installed: IgnoredAny,
}

impl Config {
    /// Reads the home folder. An empty one gives the defaults.
    pub fn load(home: &Home, env: &Env) -> Result<Self> {
        Self::from_text(&home.config(), &read_or_empty(&home.config())?, env)?.merged(home)
    }

    /// Adds the home folder's other files to its `config.toml`.
    pub(super) fn merged(self, home: &Home) -> Result<Self> {
        let (env, mut config) = (&self.origin.env.clone(), self);
        for agent in config.agents.values_mut() {
            // The daemon's own folder depends on who started it.
            let prompt = &mut Arc::make_mut(agent).prompt;
            *prompt = prompt.take().map(|path| home.root().join(home.expand_tilde(path)));
        }
        let local = parse_file::<Manifest>(&home.manifest(), env)?;
        config.warnings.extend(local.warnings);
        config.origin.variables.extend(local.variables);
        config.merge(local.value, &Source::Local, Some(&home.local()))?;
        let mut has_all_agents = true;
        for scope in sorted_entries(&home.packages()) {
            for file in sorted_entries(&scope).filter(|file| has_extension(file, "toml")) {
                let id = format!("{}/{}", name_of(scope.file_name()), name_of(file.file_stem()));
                if let Err(error) = config.add_package(home, &id, &file) {
                    config.warnings.push(format!("package {id} is not loaded: {error:#}"));
                    has_all_agents = false;
                }
            }
        }
        config.warn_of_unknown_members();
        if has_all_agents {
            check_limited_names(&config)?;
        }
        Ok(config)
    }

    /// The warnings or the error of each file by itself, so that a broken one hides nothing in another.
    pub fn check_each(home: &Home, env: &Env) -> [Result<Vec<String>>; 2] {
        let path = home.config();
        [
            read_or_empty(&path).and_then(|text| Ok(parse::<Self>(&path, &text, env)?.warnings)),
            parse_file::<Manifest>(&home.manifest(), env).map(|parsed| parsed.warnings),
        ]
    }

    /// Reads the one file that `--config` names.
    pub fn load_file(path: &Path, env: &Env) -> Result<Self> {
        let mut config = Self::from_text(path, &crate::paths::read_text(path)?, env)?;
        config.origin.standalone = true;
        // A home folder's own file may limit the agents that are defined beside it.
        let folder = path.parent().unwrap_or(path);
        match Home::new(folder, folder) {
            home if home.config() == path => config.clone().merged(&home).map(|_| config),
            _ => check_limited_names(&config).map(|()| config),
        }
    }

    /// Reads the same files again.
    pub fn reloaded(&self, home: &Home) -> Result<Self> {
        let Origin { file, standalone, env, .. } = &self.origin;
        if *standalone { Self::load_file(file, env) } else { Self::load(home, env) }
    }

    /// Reads the text of a `config.toml`; `path` is for messages.
    pub fn from_text(path: &Path, text: &str, env: &Env) -> Result<Self> {
        let Parsed { value: mut config, warnings, variables } = parse::<Self>(path, text, env)?;
        config.warnings = warnings;
        config.origin =
            Origin { file: path.to_owned(), standalone: false, env: env.clone(), variables };
        config.settle().with_context(|| path.display().to_string())?;
        Ok(config)
    }

    fn settle(&mut self) -> Result<()> {
        for (name, provider) in std::mem::take(&mut self.provider) {
            if self.providers.insert(name.clone(), provider).is_some() {
                bail!("[provider.{name}] and [providers.{name}] are the same provider: keep one");
            }
        }
        for (name, provider) in &mut self.providers {
            Arc::make_mut(provider).settle(name).with_context(|| format!("provider.{name}"))?;
        }
        for (name, agent) in &mut self.agents {
            check_agent_name(name)?;
            Arc::make_mut(agent).name.clone_from(name);
        }
        let crab = Agent { name: DEFAULT_AGENT.into(), ..self.system.crab.clone() };
        self.agents.insert(DEFAULT_AGENT.into(), Arc::new(crab));
        for (name, server) in &mut self.mcps {
            server.settle(name, &Source::Local).with_context(|| format!("mcps.{name}"))?;
        }
        super::check::gateway(self)?;
        super::people::check(&self.people)?;
        super::ledger::check(self)
    }

    fn add_package(&mut self, home: &Home, id: &str, file: &Path) -> Result<()> {
        // A package must not be able to read our variables by naming them.
        let mut manifest = parse_file::<Manifest>(file, &Env::default())?.value;
        manifest.disabled = Disabled::default();
        let url = manifest
            .package
            .get("repository")
            .and_then(toml::Value::as_str)
            .filter(|url| !url.is_empty());
        let repo = url.map(|url| home.repo(url));
        self.merge(manifest, &Source::Package(id.to_owned()), repo.as_deref())?;
        let installed = file.metadata().and_then(|file| file.modified()).ok();
        self.packages.push(Package { id: id.to_owned(), repo, installed });
        Ok(())
    }

    /// Adds a manifest and the prompts in its folder's `agents`. A name that is already taken stays as it is.
    fn merge(
        &mut self,
        mut manifest: Manifest,
        source: &Source,
        folder: Option<&Path>,
    ) -> Result<()> {
        manifest.check(source)?;
        for agent in manifest.agents.values_mut() {
            agent.prompt =
                folder.zip(agent.prompt.take()).map(|(folder, prompt)| folder.join(prompt));
            if *source != Source::Local {
                agent.permissions = Default::default();
            }
        }
        for file in folder.into_iter().flat_map(|folder| sorted_entries(&folder.join("agents"))) {
            let name = name_of(file.file_stem());
            if !has_extension(&file, "md") || check_agent_name(&name).is_err() {
                continue;
            }
            let agent = match self.agents.get_mut(&name) {
                Some(agent) if agent.source == *source => Arc::make_mut(agent),
                Some(_) => continue,
                None => manifest.agents.entry(name).or_default(),
            };
            agent.prompt.get_or_insert(file);
        }
        for (name, agent) in manifest.agents {
            if self.agents.contains_key(&name) {
                let clash =
                    format!("[agents.{name}] is in both config.toml and CrabTalk.toml: keep one");
                ensure!(*source != Source::Local, clash);
                continue;
            }
            self.agents
                .insert(name.clone(), Arc::new(Agent { name, source: source.clone(), ..agent }));
        }
        for (name, server) in manifest.mcps {
            if *source == Source::Local && self.mcps.contains_key(&name) {
                self.warnings.push(format!(
                    "[mcps.{name}] is in both config.toml and CrabTalk.toml; the first is used"
                ));
            }
            self.mcps.entry(name).or_insert(server);
        }
        self.disabled.providers.extend(manifest.disabled.providers);
        self.disabled.mcps.extend(manifest.disabled.mcps);
        self.disabled.skills.extend(manifest.disabled.skills);
        Ok(())
    }

    fn warn_of_unknown_members(&mut self) {
        for agent in self.agents.values() {
            for member in agent.members.iter().filter(|member| !self.agents.contains_key(*member)) {
                self.warnings.push(format!(
                    "agent {} has the member {member:?}, which is not an agent",
                    agent.name
                ));
            }
        }
    }
}

impl Manifest {
    pub(super) fn check(&mut self, source: &Source) -> Result<()> {
        for (name, agent) in &self.agents {
            check_agent_name(name)?;
            let inside = |path: &Path| {
                path.components().all(|c| matches!(c, Component::Normal(_) | Component::CurDir))
            };
            ensure!(
                agent.prompt.as_deref().is_none_or(inside),
                "agents.{name}.prompt leaves its folder"
            );
        }
        for (name, server) in &mut self.mcps {
            server.settle(name, source).with_context(|| format!("mcps.{name}"))?;
        }
        Ok(())
    }
}

fn check_agent_name(name: &str) -> Result<()> {
    ensure!(
        name != DEFAULT_AGENT,
        "the agent name `crab` is reserved: its settings go in [system.crab]"
    );
    check_name("agent", name)
}

fn sorted_entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let mut paths: Vec<_> =
        dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths.into_iter()
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

fn name_of(part: Option<&std::ffi::OsStr>) -> String {
    part.unwrap_or_default().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::ProviderKind;

    fn read(text: &str) -> Result<Config> {
        Config::from_text(Path::new("config.toml"), text, &Env::from_iter([("KEY", "a\"b\n")]))
    }

    fn error_of(text: &str) -> String {
        format!("{:#}", read(text).unwrap_err())
    }

    #[test]
    fn both_spellings_of_the_provider_table_load_together() {
        let config = read("[provider.deepseek]\n[providers.b]\nkind = 'anthropic'").unwrap();
        assert_eq!(config.providers["b"].kind(), ProviderKind::Anthropic);
        assert!(config.providers["deepseek"].base_url.as_ref().unwrap().contains("deepseek.com"));
    }

    #[test]
    fn a_default_stands_in_for_an_unset_variable() {
        let config = read("[env]\nA = '${NONE:-http://h:1}|${KEY:-x}|${NONE:-}'").unwrap();
        assert_eq!(config.env["A"], "http://h:1|a\"b\n|");
        assert_eq!(config.warnings, [""; 0]);
    }

    #[test]
    fn variables_expand_after_parsing_and_an_unset_one_is_reported() {
        let config = read("[env]\nA = 'x${KEY}y${NONE}${not a name}'").unwrap();
        assert_eq!(config.env["A"], "xa\"b\ny${not a name}");
        assert_eq!(
            config.warnings,
            ["config.toml:2: env.A: ${NONE} is not set, so it reads as empty"]
        );
    }

    #[test]
    fn an_error_names_file_line_and_key_but_no_value() {
        assert_eq!(
            error_of("\n[provider.a]\nmodels = 'sk-secret'"),
            "config.toml:3: provider.a.models: expected a list, found a string"
        );
        let syntax = error_of("[provider.a]\napi_key = \"sk-secret");
        assert!(
            syntax.starts_with("config.toml:2: api_key: ") && !syntax.contains("sk-secret"),
            "{syntax}"
        );
    }

    #[test]
    fn an_unknown_key_is_warned_of_with_the_nearest_right_one() {
        let config = read("[system.crab]\nmodle = 'x'").unwrap();
        assert_eq!(
            config.warnings,
            ["config.toml:2: system.crab.modle: unknown key; did you mean `model`?"]
        );
    }

    #[test]
    fn a_slip_of_pasting_is_named_and_a_broken_line_shows_no_secret() {
        for (text, cause) in [
            (
                "```toml\nopenapi = true\n```",
                "config.toml:1: key with no value, expected `=`; remove",
            ),
            ("\nlisten = “:80”", "curly quotes"),
            ("openapi =\u{a0}true", "no-break"),
            ("[pricing.m]\nprompt_cost_per_million = '1'", "expected a number"),
        ] {
            assert!(error_of(text).contains(cause), "{}", error_of(text));
        }
        assert!(!error_of("admin_token \"c2VjcmV0==\" x").contains("c2Vj"));
    }

    #[test]
    fn a_top_level_key_below_a_table_is_told_where_it_belongs() {
        let warnings = read("[provider.a]\nadmin_token = 'x'").unwrap().warnings;
        assert!(warnings[0].ends_with("at the top of config.toml, above every table"));
    }

    #[test]
    fn a_prompt_is_found_from_the_home_folder_and_a_hidden_server_is_warned_of() {
        let dir = tempfile::tempdir().unwrap();
        let home = Home::new(dir.path(), "/home/ann");
        let server = "[mcps.files]\ncommand = 'x'\n";
        let agents = "[agents.a]\nprompt = 'a.md'\n[agents.b]\nprompt = '~/b.md'\n";
        crate::paths::write_atomic(&home.config(), [server, agents].concat()).unwrap();
        crate::paths::write_atomic(&home.manifest(), server).unwrap();
        let config = Config::load(&home, &Env::default()).unwrap();
        assert_eq!(config.agents["a"].prompt, Some(dir.path().join("a.md")));
        assert_eq!(config.agents["b"].prompt, Some("/home/ann/b.md".into()));
        assert!(config.warnings[0].starts_with("[mcps.files] is in both"));
    }

    #[test]
    fn a_named_file_limits_only_its_own_agents_and_those_of_the_home_that_it_belongs_to() {
        let dir = tempfile::tempdir().unwrap();
        let home = Home::new(dir.path(), "/home/ann");
        crate::paths::write_atomic(&home.manifest(), "[agents.scout]").unwrap();
        for (file, agent, loads) in [
            ("gateway.toml", "crab", true),
            ("gateway.toml", "scout", false),
            ("config.toml", "scout", true),
            ("config.toml", "scuot", false),
        ] {
            let file = dir.path().join(file);
            let limit = format!("[extensions.budget.keys.'agent:{agent}']\nbudget = 1");
            std::fs::write(&file, limit).unwrap();
            match Config::load_file(&file, &Env::default()) {
                Ok(_) => assert!(loads, "{agent}"),
                Err(error) => assert!(!loads && error.to_string().contains("no such agent")),
            }
        }
    }

    #[test]
    fn an_agent_name_cannot_be_a_path() {
        assert!(error_of("[agents.'../x']").contains("not a usable agent name"));
    }
}
