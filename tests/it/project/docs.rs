//! The manual stays true: its examples load, its links lead somewhere, and it names every command.

use std::path::PathBuf;

use crabtalk::protocol::{Request, Response, wire};
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

use super::{files, root};
use crate::support::Home;

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let paths = files(&root().join("docs"), "md").into_iter().chain([root().join("README.md")]);
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
}

/// Each TOML block, with the file that it is an example of.
fn examples(page: &str) -> Vec<(String, String)> {
    let mut events = Parser::new(page);
    let mut found = Vec::new();
    while let Some(event) = events.next() {
        if let Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) = event
            && let Some(rest) = info.strip_prefix("toml")
        {
            let text = events.by_ref().map_while(|event| {
                if let Event::Text(text) = event { Some(text.to_string()) } else { None }
            });
            found.push((
                rest.trim().strip_prefix("title=").unwrap_or("config.toml").to_owned(),
                text.collect(),
            ));
        }
    }
    found
}

#[test]
fn every_config_example_loads_without_an_unknown_key() {
    let home = Home::new();
    let daemon = crate::support::Daemon::start(&home);
    let mut loaded = 0;
    for (path, page) in pages() {
        for (file, text) in examples(&page) {
            text.parse::<toml::Table>().unwrap_or_else(|error| panic!("{path:?}: {error}"));
            let file = match file.trim_start_matches("~/.crabtalk/") {
                "CrabTalk.toml" | "local/CrabTalk.toml" => "local/CrabTalk.toml",
                name @ ("config.toml" | "crons.toml") => name,
                _ => continue,
            };
            // The check that every save runs, which connects to nothing that the example names.
            home.write(file, &text);
            let report = home.run(&["config", "check"]);
            assert!(
                report.code == Some(0) && !report.stderr.contains("unknown key"),
                "{path:?}:\n{text}\n{report:?}"
            );
            if file == "crons.toml" {
                daemon.ask(Request::Reload(wire::ReloadMsg {})).unwrap();
                let Ok(Response::CronList(list)) =
                    daemon.ask(Request::ListCrons(wire::ListCronsMsg {}))
                else {
                    panic!("{text}")
                };
                assert!(list.crons.iter().all(|job| !job.next_run.is_empty()), "{list:?}");
            }
            std::fs::remove_file(home.path(file)).unwrap();
            loaded += 1;
        }
    }
    assert!(loaded > 10, "only {loaded} examples were found");
}

#[test]
fn every_relative_link_leads_to_a_file() {
    for (path, page) in pages() {
        for event in Parser::new_ext(&page, pulldown_cmark::Options::ENABLE_TABLES) {
            if let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
                && !dest_url.contains("://")
            {
                let target = path.with_file_name("").join(dest_url.split('#').next().unwrap());
                assert!(target.exists(), "{path:?} links to {dest_url}");
            }
        }
    }
}

#[test]
fn the_reference_names_every_command() {
    let reference = std::fs::read_to_string(root().join("docs/commands.md")).unwrap();
    let help = Home::new().run(&["--help"]).ok();
    let listed = help.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let names = listed
        .lines()
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next());
    assert_eq!(
        names
            .filter(|name| *name != "help" && !reference.contains(&format!("`{name}")))
            .collect::<Vec<_>>(),
        [""; 0]
    );
}
